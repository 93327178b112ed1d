# Settings of the Belay agent. Run `systemctl restart belay` after a change; that leaves the network
# as it is, unless a change is on trial.
# Flags and BELAY_* variables win over this file, and this file wins over belay.* on the
# kernel command line. The commented values are the defaults, where there is one.

# The controller, or a list of its replicas' URLs.
#controller: https://controller.example:7443

# From `belayctl token create`. It is needed only until the host has enrolled.
#token: TOKEN

# What to do when another program changes what Belay owns: repair or report.
#drift: repair

# The shell command to run when an operator asks for a reboot.
#rebootCommand: systemctl reboot

# How long each hook in /etc/belay/hooks may run.
#hookTimeout: 15m

# Run DHCP on physical links that no document names and no other manager holds.
#bootstrapDhcp: false

# Write /run/reboot-required while a change waits for a reboot. Turn it off where kured or
# unattended-upgrades reboots for that file.
#rebootFlag: true

# Once the controller has been out of reach for rescueAfter: run DHCP on spare NICs if the one that
# led to it is gone, and fall back to an older revision if a first boot has cut the host off.
#rescue: true
#rescueAfter: 5m

# How long a boot waits for NICs, leases and volumes. Later ones are configured on arrival.
#nicWait: 30s

# Serve Prometheus metrics at http://ADDR/metrics. Off unless it is set.
#metrics: 127.0.0.1:9743
