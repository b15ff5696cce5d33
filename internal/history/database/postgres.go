package database

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
)

const (
	connectTimeout = 5 * time.Second
	// Rows take about this many times their bytes, with their indexes and the dead rows that await a vacuum.
	postgresOverhead = 3

	// limitLocks ends a transaction whose client falls silent, so that a replica that hangs cannot block the others.
	limitLocks = "SET LOCAL idle_in_transaction_session_timeout = '10s'"

	postgresMeta  = "SELECT count(to_regclass('history_meta'))"
	postgresBytes = `SELECT coalesce(sum(pg_total_relation_size(oid)), 0)::bigint FROM pg_class
		WHERE relkind = 'r' AND relname LIKE 'history\_%' AND pg_table_is_visible(oid)`
)

type postgres struct {
	config   *pgx.ConnConfig
	maxBytes int64
}

// Postgres returns the engine at a URL. As for psql, what that leaves out comes from variables such as PGPASSWORD.
func Postgres(address string, maxBytes int64) (Engine, error) {
	config, err := pgx.ParseConfig(address)
	if !strings.HasPrefix(address, "postgres://") && !strings.HasPrefix(address, "postgresql://") {
		return nil, errors.New("it is no URL of PostgreSQL; write postgres://USER@HOST/DATABASE")
	} else if err != nil { // the error quotes the URL, and cannot always tell where its password is
		return nil, errors.New("it does not parse, or names a file that cannot be read; write postgres://USER@HOST/DATABASE, and give the password in PGPASSWORD")
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = connectTimeout
	}
	return postgres{config, maxBytes}, nil
}

func (postgres) Name() string { return "PostgreSQL" }

func (p postgres) Place() string {
	return fmt.Sprintf("the database %q at %s", p.config.Database, net.JoinHostPort(p.config.Host, strconv.Itoa(int(p.config.Port))))
}

func (p postgres) open(connections int) *pool {
	db := stdlib.OpenDB(*p.config)
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)
	return &pool{DB: db, dialect: dialect{rebind: numberPlaceholders, batchRows: 256, begin: limitLocks}}
}

func numberPlaceholders(text string) string {
	var out strings.Builder
	for i, part := range strings.Split(text, "?") {
		if i > 0 {
			out.WriteString("$" + strconv.Itoa(i))
		}
		out.WriteString(part)
	}
	return out.String()
}

func (p postgres) connect(ctx context.Context) (*DB, error) {
	db := &DB{engine: p, TransactionBytes: int(min(p.maxBytes/16, 16<<20)), Runner: Runner{pool: p.open(2 * readers)}, writes: p.open(2)}
	err := db.Update(ctx, func(tx Runner) error {
		// Replicas start together.
		if _, err := tx.Exec(ctx, "SELECT pg_advisory_xact_lock(hashtext('fleetgate history'))"); err != nil {
			return err
		}
		if exists, err := checkFormat(ctx, tx, p, postgresMeta); exists || err != nil {
			return err
		}
		return createTables(ctx, tx, "bigint PRIMARY KEY", "bytea")
	})
	if err != nil {
		_ = db.Close()
		return nil, err
	}
	return db, nil
}

func (postgres) diskBytes(ctx context.Context, db *DB) (bytes int64, _ error) {
	err := db.Query(ctx, Into(&bytes), postgresBytes)
	return bytes, err
}

// usage is an estimate, since PostgreSQL's files do not shrink when rows go.
func (p postgres) usage(ctx context.Context, db *DB) (Usage, error) {
	var bytes int64
	err := db.Query(ctx, Into(&bytes), "SELECT bytes FROM history_meta")
	return Usage{Used: bytes * postgresOverhead, Capacity: p.maxBytes}, err
}

func (postgres) beforeWrite(context.Context, *DB) error { return nil }
