package grant

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/quotagate/quotagate/internal/store"
	"github.com/quotagate/quotagate/internal/store/filestore"
	"github.com/quotagate/quotagate/internal/store/redisstore"
	"github.com/quotagate/quotagate/internal/testutil/expect"
	"github.com/quotagate/quotagate/internal/testutil/storetest"
)

func TestGrantOutlastsARestart(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state.db")
	s, err := filestore.Open(path)
	expect.NoError(t, err)
	first := NewIndex(s)
	first.add("grant", "invented-access-1", "invented-refresh")
	first.add("grant", "invented-access-2", "invented-refresh")

	restarted := NewIndex(s)
	expect.Equal(t, "a token's grant", restarted.grantOf("invented-access-2"), "grant")
	expect.Equal(t, "another token's", restarted.grantOf("invented-access-3"), "")
	expect.NoError(t, s.Close())
	stored, err := os.ReadFile(path)
	expect.NoError(t, err)
	expect.Equal(t, "whether the file holds a token", strings.Contains(string(stored), "invented"), false)
}

func TestReplicasAgreeOnAGrant(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts a program")
	}
	client, err := redisstore.Connect(storetest.StartRedis(t).URL(), "")
	expect.NoError(t, err)
	defer client.Close()
	one, other := NewIndex(redisstore.Store{Client: client}), NewIndex(redisstore.Store{Client: client})
	one.add("grant", "access-1", "refresh-1")
	other.add(other.grantOf("refresh-1"), "refresh-1", "access-2")
	expect.Equal(t, "the second token's grant", one.grantOf("access-2"), "grant")
}

// A record expires, so its key and value stand here in place of a file. Never change them.
func TestTokenThatAnEarlierReleaseStoredKeepsItsGrant(t *testing.T) {
	s, err := filestore.Open(filepath.Join(t.TempDir(), "state.db"))
	expect.NoError(t, err)
	defer s.Close()
	batch := store.Batch{Provider: "oauth grants", Writer: "earlier", Number: 1}
	for key, value := range map[string]string{"any": "1", "723eed78caf3e9a53d3c9026846be481": "grant"} {
		batch.Steps = append(batch.Steps, store.Step{Key: key, Write: &store.Record{Version: 1, Value: []byte(value), Expires: time.Now().Add(time.Hour)}})
	}
	_, err = s.Swap(t.Context(), batch)
	expect.NoError(t, err)
	expect.Equal(t, "the token's grant", NewIndex(s).grantOf("invented-access"), "grant")
}
