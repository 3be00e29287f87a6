// Command tlsrelay connects its input and output to a TLS server for a.test.
//
// Usage: tlsrelay ADDRESS ROOT.pem
package main

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"os"
)

func main() {
	root, err := os.ReadFile(os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(root)
	connection, err := tls.Dial("tcp", os.Args[1], &tls.Config{RootCAs: roots, ServerName: "a.test"})
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		_, err := io.Copy(os.Stdout, connection)
		log.Fatal("the connection has ended: ", err)
	}()
	if _, err := io.Copy(connection, os.Stdin); err != nil {
		log.Fatal(err)
	}
}
