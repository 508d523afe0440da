# Each night: take the day's orders from a workbook, add each customer from SQL, save a CSV file and post a notice.
# `ultra run nightly.yaml --now` runs it at once. Until the variables are set, it uses the folders beside this file.
name: nightly
params:
  notice_url: ${NOTICE_URL:-}
accounts:
  partner:
    username: ${SFTP_USER:-}
    key_file: ${SFTP_KEY_FILE:-}
    host_key: ${SFTP_HOST_KEY:-}
  archive:
    access_key_id: ${S3_KEY_ID:-}
    secret_access_key: ${S3_SECRET_KEY:-}
    endpoint_url: ${S3_ENDPOINT:-}
  shop:
    url: ${DATABASE_URL:-sqlite://}
    setup: customers.sql
steps:
  night:
    kind: schedule
    cron: "30 2 * * *"
    timezone: Europe/Paris
  fetch:
    kind: file_reader
    root: ${INBOX:-inbox}  # Such as sftp://files.example.com/outgoing
    account: partner
    path: orders.xlsx
    retry: {count: 3, delay: 60}
  orders:
    kind: excel_parser
    sheet: Orders
  once:
    kind: distinct
    by: $order
  customer:
    kind: sql
    account: shop
    # With max(), an unknown customer gives a row of nulls, and so keeps its order.
    statement: SELECT max(name) AS name, max(city) AS city FROM customers WHERE code = :code
    bind: {code: $customer}
    output: row
    into: $known
  line:
    kind: mapper
    map: {$order: $order, $day: $day, $customer: $known.name, $city: $known.city, $total: $total}
  table:
    kind: csv_formatter
  save:
    kind: file_writer
    root: ${REPORTS:-reports}  # Such as s3://shop-reports/orders
    account: archive
    path: "'orders-' + Date.now().toISOString().slice(0, 10) + '.csv'"
    retry: {count: 3, delay: 10}
  note:
    kind: log
    message: saved ${$path}
  is_wanted:
    kind: filter
    when: _notice_url != ''
  notice:
    kind: http
    url: _notice_url
    body: {text: "'The orders are in ' + $path"}
