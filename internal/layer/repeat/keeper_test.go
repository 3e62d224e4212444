package repeat

import (
	"bytes"
	"log/slog"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quotagate/quotagate/internal/gate"
	"github.com/quotagate/quotagate/internal/memory"
	"github.com/quotagate/quotagate/internal/store"
	"github.com/quotagate/quotagate/internal/store/redisstore"
	"github.com/quotagate/quotagate/internal/telemetry/eventlog"
	"github.com/quotagate/quotagate/internal/testutil/expect"
	"github.com/quotagate/quotagate/internal/testutil/storetest"
)

func newKeeper(limit int64) *Keeper {
	return NewKeeper(eventlog.New("test", slog.New(slog.DiscardHandler), func(eventlog.Event) {}), memory.NewBudget(limit))
}

func identityOf(name string) *identity {
	return &identity{secret: "secret " + name, key: name, credential: "credential"}
}

func answered(body string) *record {
	return &record{Began: time.Now(), Ended: time.Now(), Status: http.StatusCreated, Answer: &answer{Body: []byte(body)}}
}

// taken says what a write's repeat would get.
func taken(k *Keeper, id *identity) string {
	switch r, expected, _ := k.take(id, false); {
	case expected:
		return "a wait"
	case r == nil:
		return "nothing"
	case r.Answer == nil:
		return "doubt"
	default:
		return string(r.Answer.Body)
	}
}

// onRedis returns two replicas' keepers, with the given secrets.
func onRedis(t *testing.T, one, other []string) (_, _ *Keeper, _ redisstore.Store, _ *storetest.Redis) {
	if testing.Short() {
		t.Skip("it starts a program")
	}
	server := storetest.StartRedis(t)
	client, err := redisstore.Connect(server.URL(), "")
	expect.NoError(t, err)
	t.Cleanup(func() { client.Close() })
	shared, a, b := redisstore.Store{Client: client}, newKeeper(1<<30), newKeeper(1<<30)
	a.Share(shared.Answers("test"), one)
	b.Share(shared.Answers("test"), other)
	return a, b, shared, server
}

func TestAnotherReplicaWaitsForAnAnswerAndGetsItOnce(t *testing.T) {
	a, b, shared, _ := onRedis(t, []string{"old"}, []string{"new", "old"})
	id := identityOf("payment")
	_, leave := a.enter(id)
	others, leaveToo := b.enter(id)
	expect.Equal(t, "equal writes that are open", others, 1)
	expected := a.expect(id, time.Minute)
	expect.Equal(t, "meanwhile", taken(b, id), "a wait")
	a.put(expected, answered("net pay 3280.00"))
	leave()
	leaveToo()

	for _, key := range shared.Client.Keys(t.Context(), "*").Val() {
		if shared.Client.PTTL(t.Context(), key).Val() <= 0 || bytes.Contains([]byte(shared.Client.Dump(t.Context(), key).Val()), []byte("net pay")) {
			t.Errorf("%s never expires, or holds the answer in the clear", key)
		}
	}
	expect.Equal(t, "the repeat", taken(b, id), "net pay 3280.00")
	expect.Equal(t, "the next", taken(a, id), "nothing")
}

func TestWriteIsInDoubtIfItsAnswerCannotBeHad(t *testing.T) {
	a, b, _, server := onRedis(t, nil, nil)

	a.expect(identityOf("its replica died"), -time.Minute)
	expect.Equal(t, "an overdue answer", taken(b, identityOf("its replica died")), "doubt")

	anonymous := &identity{secret: "guessable", key: "anonymous", anonymous: true}
	a.put(a.expect(anonymous, time.Minute), answered("net pay"))
	expect.Equal(t, "one that nothing could encrypt", taken(b, anonymous), "doubt")

	expected := a.expect(identityOf("Redis died"), time.Minute)
	server.Kill()
	a.put(expected, answered("net pay"))
	expect.Equal(t, "one that may have been stored", taken(a, expected.identity), "doubt")

	a.put(a.expect(identityOf("Redis is away"), time.Minute), answered("net pay"))
	expect.Equal(t, "one that was kept in memory", taken(a, identityOf("Redis is away")), "net pay")
}

func TestReadIsStaleAfterAWriteThroughAnotherReplica(t *testing.T) {
	a, b, _, _ := onRedis(t, nil, nil)
	read := answered("old pay")
	read.Read = true
	a.put(a.expect(identityOf("read"), time.Minute), read)
	_, leave := b.enter(identityOf("raise"))
	leave()
	if r, _, _ := a.take(identityOf("read"), true); r != nil {
		t.Errorf("the repeat got %q", r.Answer.Body)
	}
}

func TestFullMemoryKeepsTheFactOfAWriteAndComesFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, body := newKeeper(1_000_000), string(make([]byte, 20_000)) // of which 40 KB are for answers
		keep := func(name string) string {
			k.put(k.expect(identityOf(name), time.Minute), answered(body))
			return taken(k, identityOf(name))
		}
		expect.Equal(t, "the first", keep("1") == body, true)
		expect.Equal(t, "the second", keep("2"), "doubt")
		time.Sleep(store.AnswerLifetime + time.Second)
		expect.Equal(t, "a later one", keep("3") == body, true)
	})
}

func TestPlacesAreBounded(t *testing.T) {
	var p places
	for range maxPlaces + 10 {
		p.put("equal", gate.Progress{})
	}
	expect.Equal(t, "places", []int{len(p.byAge), len(p.byKey["equal"])}, []int{maxPlaces, maxPlaces})
}
