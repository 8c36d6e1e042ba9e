// Checks wmledger's evidence with Go's own transparency-log packages.
// It reads one JSON case per line, and prints "ok" or the reason for refusing it.
package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

// With Entry, Proof is of its inclusion at Index. With Old, it is of consistency with that checkpoint.
type claim struct {
	Key, Checkpoint, Old, Entry string
	Index                       int64
	Proof                       []tlog.Hash
}

func open(checkpoint, key string) (tree tlog.Tree, err error) {
	verifier, err := note.NewVerifier(key)
	if err != nil {
		return tree, err
	}
	signed, err := note.Open([]byte(checkpoint), note.VerifierList(verifier))
	if err != nil {
		return tree, err
	}
	lines := strings.Split(signed.Text, "\n")
	if len(lines) != 4 || lines[0] != verifier.Name() {
		return tree, fmt.Errorf("not a checkpoint of %s", verifier.Name())
	}
	if tree.N, err = strconv.ParseInt(lines[1], 10, 64); err != nil {
		return tree, err
	}
	tree.Hash, err = tlog.ParseHash(lines[2])
	return tree, err
}

func (c claim) check() error {
	tree, err := open(c.Checkpoint, c.Key)
	switch {
	case err == nil && c.Entry != "":
		return tlog.CheckRecord(c.Proof, tree.N, tree.Hash, c.Index, tlog.RecordHash([]byte(c.Entry)))
	case err == nil && c.Old != "":
		old, err := open(c.Old, c.Key)
		if err != nil {
			return err
		}
		return tlog.CheckTree(c.Proof, tree.N, tree.Hash, old.N, old.Hash)
	}
	return err
}

func main() {
	input := json.NewDecoder(os.Stdin)
	for {
		var c claim
		if err := input.Decode(&c); err == io.EOF {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		if err := c.check(); err != nil {
			fmt.Println("refused:", err)
		} else {
			fmt.Println("ok")
		}
	}
}
