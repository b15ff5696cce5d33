package fleettest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	postgresVersion = "18"
	postgresRole    = "fleetgate"
	// systemCache is a cache folder that root can fill and every user can read.
	systemCache = "/var/cache/fleetgate"
)

// Postgres is a real PostgreSQL server on loopback. Start, Stop and Close must not be called concurrently.
type Postgres struct {
	// Address is its host and port, which stay the same across restarts.
	Address string

	bin, dir, password string
	// asUser begins the command line of a program that has to run as the server's user.
	asUser    []string
	port      *port
	process   *process
	databases atomic.Int32
}

// StartPostgres starts a server without data, and installs it from conda-forge if need be.
// The context bounds only the start: the server runs until Close.
func StartPostgres(ctx context.Context) (*Postgres, error) {
	bin, err := installPostgres(ctx)
	if err != nil {
		return nil, err
	}
	port, err := reservePort()
	if err != nil {
		return nil, err
	}
	p := &Postgres{Address: port.address(), password: rand.Text(), bin: bin, port: port}
	if err = p.initialize(ctx); err == nil {
		err = p.Start(ctx)
	}
	if err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// installPostgres returns the folder of PostgreSQL's programs. They work only where they were installed, and root runs
// them as a user who cannot enter its home. So root installs them in systemCache.
func installPostgres(ctx context.Context) (string, error) {
	const condaPackage = "postgresql=" + postgresVersion
	if os.Geteuid() != 0 {
		return installConda(ctx, condaPackage)
	}
	dir, err := installOnceAt(ctx, filepath.Join(systemCache, "postgresql-"+postgresVersion), fromConda(ctx, condaPackage))
	return filepath.Join(dir, "bin"), err
}

func (p *Postgres) initialize(ctx context.Context) (err error) {
	root, parent := os.Geteuid() == 0, os.TempDir()
	if root {
		// The folder in TMPDIR may be closed to other users.
		parent = "/tmp"
	}
	if p.dir, err = os.MkdirTemp(parent, "postgres"); err != nil {
		return err
	}
	if err := os.WriteFile(p.file("password"), []byte(p.password), 0o600); err != nil {
		return err
	}
	if root {
		if err := p.handToNobody(); err != nil {
			return fmt.Errorf("prepare PostgreSQL for the user nobody: %w", err)
		}
	}
	initdb, err := p.launch("initdb", "--pgdata="+p.file("data"), "--username="+postgresRole, "--pwfile="+p.file("password"),
		"--auth=scram-sha-256", "--encoding=UTF8", "--no-locale", "--no-sync", "--no-instructions")
	if err != nil {
		return err
	}
	defer initdb.kill()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-initdb.exited:
	}
	if initdb.err != nil {
		return fmt.Errorf("initdb: %w\n%s", initdb.err, p.LogTail())
	}
	return nil
}

// handToNobody gives the server's folder to an unprivileged user, because PostgreSQL refuses to run as root.
func (p *Postgres) handToNobody() error {
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return err
	}
	uid, uidErr := strconv.Atoi(nobody.Uid)
	gid, gidErr := strconv.Atoi(nobody.Gid)
	if err := errors.Join(uidErr, gidErr); err != nil {
		return err
	}
	p.asUser = []string{"setpriv", "--reuid=" + nobody.Uid, "--regid=" + nobody.Gid, "--clear-groups"}
	return errors.Join(os.Chown(p.file("password"), uid, gid), os.Chown(p.dir, uid, gid))
}

// launch starts one of PostgreSQL's programs as the server's user.
func (p *Postgres) launch(program string, args ...string) (*process, error) {
	log, err := os.OpenFile(p.file("postgres.log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	line := slices.Concat(p.asUser, []string{filepath.Join(p.bin, program)}, args)
	cmd := exec.Command(line[0], line[1:]...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "TZ=UTC", "LC_ALL=C"}
	cmd.Dir, cmd.Stdout, cmd.Stderr = p.dir, log, log
	return startProcess(cmd)
}

// Start starts a stopped server again, with its port and data, and waits until it answers.
func (p *Postgres) Start(ctx context.Context) (err error) {
	// The server's own children end as soon as they find it gone.
	p.process, err = p.launch("postgres", "-D", p.file("data"), "-h", loopback, "-p", strconv.Itoa(p.port.number),
		"--unix_socket_directories=", "--fsync=off", "--full_page_writes=off", "--dynamic_shared_memory_type=mmap")
	if err != nil {
		return fmt.Errorf("start PostgreSQL: %w", err)
	}
	err = p.process.await(ctx, startTimeout, func() error {
		_, err := p.Query(ctx, p.url("postgres"), "SELECT 1")
		return err
	})
	if err != nil {
		p.Stop()
		return fmt.Errorf("start PostgreSQL: %w\n%s", err, p.LogTail())
	}
	return nil
}

// Stop ends the server and its connections at once, as a crash does. What was committed is kept.
func (p *Postgres) Stop() {
	if p.process == nil {
		return
	}
	// Unlike SIGKILL, this makes the server wait for its children, which would keep the next one from starting.
	_ = p.process.cmd.Process.Signal(syscall.SIGQUIT)
	select {
	case <-p.process.exited:
	case <-time.After(Timeout):
		p.process.kill()
	}
}

// NewDatabase creates an empty database, and returns its URL, which holds a password.
func (p *Postgres) NewDatabase(ctx context.Context) (string, error) {
	name := fmt.Sprint("test", p.databases.Add(1))
	if _, err := p.Query(ctx, p.url("postgres"), "CREATE DATABASE "+name); err != nil {
		return "", err
	}
	return p.url(name), nil
}

// Query runs SQL in the database of a URL. It returns a line for each row, with "|" between the columns.
func (p *Postgres) Query(ctx context.Context, databaseURL, sql string) (string, error) {
	cmd := exec.CommandContext(ctx, filepath.Join(p.bin, "psql"),
		"--no-psqlrc", "--no-password", "--quiet", "--no-align", "--tuples-only", "--dbname="+databaseURL, "--command="+sql)
	// Variables such as PGHOSTADDR would lead it to another server.
	cmd.Env = []string{"LC_ALL=C"}
	rows, err := output(cmd)
	return strings.TrimSpace(rows), err
}

// LogTail returns the end of the server's log, for a failure report.
func (p *Postgres) LogTail() string { return tail(p.file("postgres.log"), 20) }

// Close stops the server and removes its files.
func (p *Postgres) Close() {
	p.Stop()
	p.port.release()
	_ = os.RemoveAll(p.dir)
}

func (p *Postgres) url(database string) string {
	u := url.URL{Scheme: "postgres", User: url.UserPassword(postgresRole, p.password), Host: p.Address, Path: database, RawQuery: "sslmode=disable"}
	return u.String()
}

func (p *Postgres) file(name string) string { return filepath.Join(p.dir, name) }
