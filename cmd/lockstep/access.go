package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"lockstep/internal/access"
)

// accessFlags are those of the commands that listen.
type accessFlags struct {
	options access.Options
	keyFile string
	newKey  bool
}

func (f *accessFlags) addFlags(cmd *cobra.Command, address string) {
	flags, o := cmd.Flags(), &f.options
	flags.StringVar(&o.Address, "listen", address, "the `address`; port 0 takes a free one")
	flags.StringVar(&f.keyFile, "keys", "", "a `file` of accepted keys, with KEY or NAME:KEY on each line")
	flags.BoolVar(&f.newKey, "new-key", false, "print a random key and exit")
	flags.StringSliceVar(&o.Hosts, "allow-host", nil, "another `name` that clients call the server by, as behind a proxy")
	flags.StringVar(&o.CertFile, "tls-cert", "", "a certificate `file` in PEM, to serve HTTPS")
	flags.StringVar(&o.KeyFile, "tls-key", "", "the certificate's private key `file`")
}

// read returns the options with their keys.
func (f *accessFlags) read(cmd *cobra.Command) (o access.Options, err error) {
	if cmd.Flags().Changed("keys") && f.keyFile == "" { // as from a shell variable that is not set
		return o, usagef("--keys needs the name of a file")
	}
	o = f.options
	o.Keys, err = readKeys(f.keyFile)
	return o, err
}

func readKeys(file string) (access.Keys, error) {
	return access.ReadKeys(file, os.Getenv(access.KeysVariable))
}

func printNewKey() error {
	_, err := fmt.Println(access.NewKey())
	return err
}
