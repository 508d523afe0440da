-- This runs on SQLite and on PostgreSQL, and may run again. Each customer's orders are numbered from 1.
CREATE TABLE IF NOT EXISTS counters (customer TEXT PRIMARY KEY, last_id INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS orders (
    customer TEXT, id INTEGER, status TEXT NOT NULL, note TEXT NOT NULL, total_cents BIGINT NOT NULL,
    PRIMARY KEY (customer, id)
);
CREATE TABLE IF NOT EXISTS lines (
    customer TEXT, order_id INTEGER, sku TEXT, quantity INTEGER NOT NULL, cents INTEGER NOT NULL,
    PRIMARY KEY (customer, order_id, sku),
    FOREIGN KEY (customer, order_id) REFERENCES orders ON DELETE CASCADE
);
