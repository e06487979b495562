// Package stops finds stop strings in a completion as it grows, so that local and served samples end alike.
package stops
