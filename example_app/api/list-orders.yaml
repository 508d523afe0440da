include: _shared.yaml
task:
  path: /orders
  methods: [GET]
  args:
    status: {enum: [new, paid, shipped]}
    sku: {type: string, pattern: "^[a-z0-9-]{1,40}$"}
    after: {type: integer, default: 0, minimum: 0}
    limit: {type: integer, default: 20, minimum: 1, maximum: 100}
  responses:
    200: {type: object, properties: {orders: {type: array}, next_after: {type: [integer, "null"]}}}
steps:
  find:
    kind: sql
    account: shop
    statement: >
      SELECT id, status, note, total_cents FROM orders
      WHERE customer = :customer AND id > :after AND (:status IS NULL OR status = :status)
      AND (:sku IS NULL OR id IN (SELECT order_id FROM lines WHERE customer = :customer AND sku = :sku))
      ORDER BY id LIMIT :limit + 1
    bind: {customer: $caller.id, status: $args?.status, sku: $args?.sku, after: $args.after, limit: $args.limit}
    into: $found
  page:
    kind: mapper
    map:
      orders: $found.rows.slice(0, $args.limit)
      next_after: "$found.count > $args.limit ? $found.rows[$args.limit - 1].id : null"
