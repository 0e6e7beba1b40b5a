#!/bin/sh
# Who answered, who asked, and last, so that it may hold any bytes, the value of MESSAGE.
printf 'Content-Type: text/plain\r\n\r\n'
printf 'host=%s\ncaller=%s\nmessage=%s' "$(hostname)" "$REMOTE_ADDR" "${MESSAGE-}"
