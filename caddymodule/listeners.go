package caddymodule

import (
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyevents"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// Caddy gives each configuration its own sockets and its own [http.Server], and shuts the
// old ones down at a reload. That resets the connections in the old accept queue, closes
// idle ones while a request may be on its way, and drops a request that has just been
// read. The client cannot tell any of these from a write whose answer was lost.
//
// So Caddy is told not to listen for a plain HTTP server that has a gate. An [endpoint]
// listens instead. It outlives configurations, and passes each request to the newest.

func init() { caddy.RegisterModule(new(listeners)) }

const listenersID = "quotagate.listeners"

// listeners is the Caddy app that holds one configuration's endpoints. It has no options.
type listeners struct {
	ctx     caddy.Context
	http    *caddyhttp.App
	servers []*caddyhttp.Server // those that Caddy does not listen for
	leases  []lease
}

// A lease is one configuration's use of an endpoint.
type lease struct {
	endpoint *endpoint
	server   *caddyhttp.Server
}

// keepConnections makes the connections of server, which is being provisioned, survive
// reloads, if an endpoint can serve them as Caddy would. It reports whether it did.
func keepConnections(ctx caddy.Context, server *caddyhttp.Server) (kept bool, err error) {
	server.RegisterOnStop(awaitShutdownsAtExit)
	loaded, err := ctx.App(listenersID)
	if err != nil {
		return false, err
	}
	l := loaded.(*listeners)
	if slices.Contains(l.servers, server) { // by another directive
		return true, nil
	}
	app := httpAppOf(ctx)
	if app == nil || !endpointsCanServe(app, server) {
		return false, nil
	}
	l.http, l.servers = app, append(l.servers, server)
	// Caddy opens no socket for an address whose list of protocols is empty but not nil.
	server.ListenProtocols = slices.Repeat([][]string{{}}, len(server.Listen))
	return true, nil
}

func httpAppOf(ctx caddy.Context) *caddyhttp.App {
	for _, module := range ctx.Modules() {
		if app, ok := module.(*caddyhttp.App); ok {
			return app
		}
	}
	return nil
}

// endpointsCanServe reports whether server needs nothing that only Caddy's own listeners do.
func endpointsCanServe(app *caddyhttp.App, server *caddyhttp.Server) bool {
	switch {
	case len(server.TLSConnPolicies) > 0, hasListenerWrappers(server):
		return false // a kept connection would escape a new rule on who may connect
	case app.ShutdownDelay > 0:
		return false // Caddy would take every reload for the closing of the port, and sleep
	case server.ListenProtocols != nil:
		return false // the user has set protocols for each address
	}
	return slices.Contains(server.Protocols, "h1") && !slices.ContainsFunc(server.Listen, needsCaddy)
}

// hasListenerWrappers reads a private field, since Caddy clears the public one before it
// provisions a handler.
func hasListenerWrappers(server *caddyhttp.Server) bool { return hasAny(server, "listenerWrappers") }

func hasConnectionHooks(server *caddyhttp.Server) bool {
	return hasAny(server, "connContextFuncs") || hasAny(server, "connStateFuncs")
}

// hasAny reports whether a private slice of server has elements. If a later Caddy has no
// such field, it assumes so.
func hasAny(server *caddyhttp.Server, field string) bool {
	slice := reflect.ValueOf(server).Elem().FieldByName(field)
	return slice.Kind() != reflect.Slice || slice.Len() > 0
}

// needsCaddy reports whether an address is malformed, on a plugin's network, or on port 0,
// which is another port in each configuration.
func needsCaddy(listen string) bool {
	address, err := caddy.ParseNetworkAddress(listen)
	switch {
	case err != nil:
		return true
	case address.Network == "unix", address.Network == "fd":
		return false
	}
	return address.StartPort == 0 || !slices.Contains([]string{"tcp", "tcp4", "tcp6"}, address.Network)
}

// CaddyModule returns the Caddy module information.
func (*listeners) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: listenersID, New: func() caddy.Module { return new(listeners) }}
}

// Provision opens nothing, since this configuration may never start.
func (l *listeners) Provision(ctx caddy.Context) error {
	l.ctx = ctx
	events, err := ctx.App("events")
	if err != nil {
		return err
	}
	return events.(*caddyevents.App).Subscribe(&caddyevents.Subscription{
		Events:   []string{"started", "stopping"},
		Handlers: []caddyevents.Handler{l},
	})
}

// Start opens the sockets that are not open yet, so that a busy port fails the load.
// Requests still go to the running configuration, since another app may fail to start.
func (l *listeners) Start() error {
	// The store comes first. If it failed later, the connections that were accepted meanwhile
	// would be reset, and their clients could not tell whether a write was sent.
	app, err := l.ctx.App("quotagate")
	if err != nil {
		return err
	} else if err := app.(*App).Start(); err != nil {
		return err
	}
	for _, server := range l.servers {
		if hasConnectionHooks(server) { // known only now, when it is too late to let Caddy listen
			l.ctx.Slogger().Warn("a plugin's connection hooks do not run where the gate keeps connections across reloads; "+
				"to let Caddy listen there, set shutdown_delay 1ms", "addresses", server.Listen)
		}
		for _, listen := range server.Listen {
			ports, err := caddy.ParseNetworkAddress(listen)
			if err != nil {
				return err
			}
			for _, address := range ports.Expand() {
				e, err := holdEndpoint(l.ctx, endpointOptionsOf(server, address))
				if err != nil {
					return err
				}
				l.leases = append(l.leases, lease{e, server})
			}
		}
	}
	return nil
}

// Handle implements [caddyevents.Handler].
func (l *listeners) Handle(_ context.Context, e caddy.Event) error {
	if e.Origin() != nil {
		return nil // some module's event of the same name
	}
	if e.Name() == "stopping" {
		return l.Cleanup() // now, since apps stop in no fixed order and any may block
	}
	for _, held := range l.leases {
		held.endpoint.routeTo(held.server)
	}
	return nil
}

// Stop does nothing: the stopping event comes first, and Cleanup follows a failed start.
func (*listeners) Stop() error { return nil }

// Cleanup lets go of the endpoints. Each closes unless another configuration holds it.
func (l *listeners) Cleanup() error {
	for _, held := range l.leases {
		held.endpoint.release(held.server, time.Duration(l.http.GracePeriod))
	}
	l.leases = nil
	return nil
}

var (
	_ caddy.App           = (*listeners)(nil)
	_ caddy.Provisioner   = (*listeners)(nil)
	_ caddy.CleanerUpper  = (*listeners)(nil)
	_ caddyevents.Handler = (*listeners)(nil)
)
