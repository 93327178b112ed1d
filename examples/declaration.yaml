# A one-off change to one existing interface, with a boot file so that it lasts.
# The addresses are the complete set: others on eth1 are removed.
network:
  storage:
    interface: eth1
    addresses: [198.51.100.5/24, "2001:db8:5::5/64"]
    mtu: 9000
    up: true
    persist: auto
