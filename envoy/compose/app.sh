#!/bin/sh
# The example service. It knows no registry, and SIGTERM ends it at once.
set -eu

mkdir -p /tmp/www/actuator /tmp/www/cgi-bin
echo UP >/tmp/www/actuator/health
cat >/tmp/www/cgi-bin/order <<'SCRIPT'
#!/bin/sh
cat >/dev/null
sleep 0.3
printf 'Content-Type: text/plain\r\n\r\nordered\n'
SCRIPT
chmod +x /tmp/www/cgi-bin/order
exec /tools/busybox httpd -f -p "127.0.0.1:$PORT" -h /tmp/www
