package hub

// Token returns the token that downloads would use, or "", for those who must keep it out of their output.
func Token() string {
	s, _ := readSettings() // with faulty settings nothing is downloaded
	return s.token
}
