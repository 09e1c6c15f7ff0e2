package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"
)

// Get implements budget.Store.
func (s *Store) Get(name string, into proto.Message) error {
	var value []byte
	err := s.db.QueryRowContext(context.Background(), `SELECT value FROM state WHERE name = ?`, name).Scan(&value)
	if errors.Is(err, sql.ErrNoRows) {
		return nil
	}
	if err == nil {
		if err := proto.Unmarshal(value, into); err != nil {
			return fmt.Errorf("%w: %w", errDamaged, err)
		}
	}
	return err
}

// Put implements budget.Store.
func (s *Store) Put(name string, value proto.Message) error {
	data, err := proto.MarshalOptions{}.MarshalAppend([]byte{}, value)
	if err == nil {
		_, err = s.db.ExecContext(context.Background(), `INSERT OR REPLACE INTO state (name, value) VALUES (?, ?)`, name, data)
	}
	return err
}
