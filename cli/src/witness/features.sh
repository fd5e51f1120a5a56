# The last case overruns a CQ. That warning is kept off the console, and must be all that the kernel has to say.
dmesg -n 1
dmesg -c >/dev/null
shows '^passed overrun$' exercise-verbs
shows 'CQ overrun' dmesg
shows '^1$' sh -c "dmesg | grep -Ec 'mlx4|mthca|infiniband|WARNING|BUG'"
dmesg -n 7
