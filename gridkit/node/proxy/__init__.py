"""Short-lived X.509 proxies from a MyProxy server. See gk-proxy-renew(1)."""
