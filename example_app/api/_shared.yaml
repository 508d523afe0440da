accounts:
  shop:
    url: ${DATABASE_URL:-sqlite:///orders.db}
    setup: tables.sql
task:
  auth: {api_keys: {acme: "${ACME_KEY:-acme-example-key}"}}
  rate: {count: "${RATE:-100}", per: 60}
  cors: {origins: ["${SHOP_ORIGIN:-https://shop.example.com}"]}
  responses:
    2XX:
      type: object
      required: [id, status, note, total_cents]
      properties: {id: {type: integer}, status: {type: string}, note: {type: string}, total_cents: {type: integer}}
