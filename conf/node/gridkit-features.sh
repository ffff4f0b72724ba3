# For /etc/profile.d. Never name /etc/machinefeatures here: its hs06 means something else.
if [ -z "${MACHINEFEATURES-}" ] && [ -d /var/lib/gridkit/machinefeatures ]; then
    export MACHINEFEATURES=/var/lib/gridkit/machinefeatures
fi
