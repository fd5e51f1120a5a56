# Each port of the target has a manager.
shows 'IsSM ports' saquery -s
counted 2 'EndPortLid'
shows '0xffff 0x0000' saquery PKTR "$target_lid"
shows '^PathRecord dump' saquery -p
counted 25 '^PathRecord dump'
shows 'MGID\.*ff12:401b:ffff::ffff:ffff' saquery -g
# Linux has made this one.
found 'MGID\.*ff12:401b:ffff::1$' /tmp/output
shows 'PortGid' saquery --smkey 1 MCMR --mlid 0xc000
counted 4 'PortGid\.*fe80::'
shows '^id_ext=' ibsrpdm -c
counted 2 '^id_ext=.*dgid=fe80'
