CREATE TABLE IF NOT EXISTS customers (code TEXT PRIMARY KEY, name TEXT NOT NULL, city TEXT NOT NULL);
INSERT INTO customers VALUES ('007', 'Ada', 'London'), ('012', 'Grace', 'New York') ON CONFLICT DO NOTHING;
