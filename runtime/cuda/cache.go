package cuda

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// cache is a folder of compiled kernels, or "" for none. An entry is a checksum and then
// the code, so a damaged one is just a miss. It appears by renaming, so writers cannot collide.
type cache string

// Entries that go unused for maxAge are deleted. Use is noted at most once in touchAfter.
const (
	maxAge     = 30 * 24 * time.Hour
	touchAfter = 24 * time.Hour
)

func defaultCache() cache {
	switch dir := os.Getenv("NNC_CACHE"); dir {
	case "off":
		return ""
	case "":
		base, err := os.UserCacheDir()
		if err != nil {
			return ""
		}
		return cache(filepath.Join(base, "nnc"))
	default:
		return cache(dir)
	}
}

type cacheKey [sha256.Size]byte

func keyOf(parts ...string) cacheKey {
	h := sha256.New()
	for _, part := range parts {
		_, _ = fmt.Fprintf(h, "%d:%s", len(part), part)
	}
	return cacheKey(h.Sum(nil))
}

func (c cache) path(key cacheKey) string {
	name := hex.EncodeToString(key[:])
	return filepath.Join(string(c), "kernels", name[:2], name+".kernel")
}

func checksum(key cacheKey, code []byte) []byte {
	sum := sha256.Sum256(append(key[:], code...))
	return sum[:]
}

// get returns nil if the entry is missing or damaged.
func (c cache) get(key cacheKey) []byte {
	if c == "" {
		return nil
	}
	path := c.path(key)
	data, err := os.ReadFile(path)
	if err != nil || len(data) <= sha256.Size || !bytes.Equal(data[:sha256.Size], checksum(key, data[sha256.Size:])) {
		return nil
	}
	if info, err := os.Stat(path); err == nil && time.Since(info.ModTime()) > touchAfter {
		_ = os.Chtimes(path, time.Time{}, time.Now()) // a read-only cache is still of use
	}
	return bytes.Clone(data[sha256.Size:]) // the driver wants an aligned image
}

func (c cache) put(key cacheKey, code []byte) error {
	if c == "" {
		return nil
	}
	path := c.path(key)
	folder := filepath.Dir(path)
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return err
	}
	trim(folder)
	file, err := os.CreateTemp(folder, "partial-*.kernel")
	if err != nil {
		return err
	}
	_, err = file.Write(append(checksum(key, code), code...))
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name())
	}
	return err
}

// trim deletes a folder's old entries, as far as it can.
func trim(folder string) {
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		info, err := entry.Info()
		if err == nil && filepath.Ext(entry.Name()) == ".kernel" && time.Since(info.ModTime()) > maxAge {
			_ = os.Remove(filepath.Join(folder, entry.Name()))
		}
	}
}

// check reports why entries cannot be written.
func (c cache) check() error {
	if c == "" {
		return errors.New("it is off; set NNC_CACHE to a folder to keep compiled kernels")
	}
	key := keyOf("probe")
	if err := c.put(key, []byte{0}); err != nil {
		return fmt.Errorf("%w; set NNC_CACHE to a folder that you can write", err)
	}
	_ = os.Remove(c.path(key))
	return nil
}
