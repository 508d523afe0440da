include: _shared.yaml
task: {path: /orders, methods: [POST], idempotency: true}
steps:
  check:
    kind: validate
    path: $content
    schema:
      type: object
      required: [lines]
      properties:
        note: {type: string, maxLength: 500, pattern: '^[^\x00]*$'}
        lines:
          type: array
          minItems: 1
          maxItems: 100
          items:
            type: object
            required: [sku, quantity, cents]
            properties:
              sku: {type: string, pattern: "^[a-z0-9-]{1,40}$"}
              quantity: {type: integer, minimum: 1, maximum: 1000}
              cents: {type: integer, minimum: 0, maximum: 1000000}
  save:
    kind: transaction
    account: shop
    steps:
      order:
        kind: sql
        statement:
          - INSERT INTO counters VALUES (:customer, 1) ON CONFLICT (customer) DO UPDATE SET last_id = counters.last_id + 1
          - INSERT INTO orders SELECT customer, last_id, 'new', :note, :total FROM counters WHERE customer = :customer
            RETURNING id, status, note, total_cents
        bind:
          customer: $caller.id
          note: $content?.note ?? ''
          total: $content.lines.reduce((sum, line) => sum + line.quantity * line.cents, 0)
        output: row
        into: $order
      lines:
        kind: sql
        for_each: "$content.lines.map(line => ({...line, customer: $caller.id, id: $order.id}))"
        statement: INSERT INTO lines VALUES (:customer, :id, :sku, :quantity, :cents)
        into: $saved
  answer:
    kind: mapper
    map: {status: 201, location: "`orders/${$order.id}`", content: $order}
