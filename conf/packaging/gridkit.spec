# Built by `make rpm`, which defines gridkit_version, and interpreter: Python's path on the target.
%global library /usr/share/gridkit/lib
# The distributions' own steps would rewrite #! lines and bytecode for their default Python.
%global __os_install_post %{nil}
%global has_systemd [ -d /run/systemd/system ]

Name:           gridkit
Version:        %{gridkit_version}
Release:        1%{?dist}
Summary:        A small grid made of single-purpose Unix commands
Group:          System Environment/Daemons
# rpmbuild insists on this field. The value is SPDX's word for a work with no licence.
License:        NONE
Source0:        %{name}-%{version}.tar.gz
BuildArch:      noarch

%description
Runs many tasks on local cores, other hosts, clusters, ARC sites or BOINC, with
a resource broker, a job queue of any size, and machine and job features.

%package common
Summary:        What the other gridkit packages share
AutoReqProv:    no
Requires:       %{interpreter}
%if "%{interpreter}" == "/usr/bin/python3"
Requires:       python3 >= 3.9
%endif

%description common
The ClassAd language, the storage protocols, the shared modules and the
manual's general pages.

%package node
Summary:        Machine and job features for worker nodes
AutoReqProv:    no
Requires:       %{name}-common = %{version}-%{release}

%description node
Tells jobs how fast a worker node is and how long they may run, with hooks for
six batch systems. It also has the tools that jobs call, and their runner.
Jobs that use root:// need xrdcp and xrdfs, and those that use gsiftp:// need
globus-url-copy or gfal-copy.

%package client
Summary:        Commands that send jobs to a gridkit broker
AutoReqProv:    no
Requires:       %{name}-common = %{version}-%{release}
Recommends:     /usr/bin/ssh

%description client
Submits, follows and fetches jobs over ssh, also under the command names of EDG
and Ibercivis.

%package server
Summary:        The gridkit broker, queue and restricted shell
AutoReqProv:    no
Requires:       %{name}-client = %{version}-%{release}
Requires:       %{name}-node = %{version}-%{release}
Recommends:     sudo
Suggests:       /usr/bin/grid-proxy-init

%description server
Runs a site under one ordinary account, and sends its jobs to local cores,
hosts over ssh, Slurm, HTCondor, Grid Engine, PBS, Torque, LSF, ARC or BOINC.
Jobs and results stay in that account's home, and belong to no package.
Start with gridkit-admin-howto(7).

%prep
%setup -q

%build

%install
make install DESTDIR=%{buildroot} PREFIX=/usr INTERPRETER=%{interpreter} \
    PYTHON="$(command -v %{interpreter} || echo python3)"
(
    cd %{buildroot}
    gzip -9n usr/share/man/*/*
    share=usr/share/gridkit
    mkdir -p etc/gridkit etc/cron.d etc/profile.d usr/lib/tmpfiles.d
    mv $share/hooks $share/node/node.conf etc/gridkit
    mv $share/node/*.sh etc/profile.d
    mv $share/node/*.service $share/node/*.path usr/lib/systemd/system
    mv $share/node/gridkit-node.tmpfiles usr/lib/tmpfiles.d/gridkit-node.conf
    mv $share/node/gridkit-node.cron etc/cron.d/gridkit-node
    mv $share/cron/gridkit-server.cron etc/cron.d/gridkit-server
    # The launcher: a rule for sudo, and an account for each scientist. See gk-runner(1).
    install -D -m 440 $share/sudoers/gridkit etc/sudoers.d/gridkit
    mkdir -p usr/lib/sysusers.d
    {
        echo 'g gridkit-jobs -'
        for n in $(seq 32); do
            echo "u gridkit-job$n - \"gridkit's jobs\""
            echo "m gridkit-job$n gridkit-jobs"
        done
    } > usr/lib/sysusers.d/gridkit-jobs.conf
    rm -r $share/cron $share/systemd
)
"$(command -v %{interpreter} || echo python3)" -B conf/packaging/rpm_files.py %{buildroot}

# The bytecode in the packages may be another Python's, and users cannot write their own.
%transfiletriggerin common -- %{library}
umask 022
%{interpreter} -I -m compileall -q %{library} || :

%postun common
if [ "$1" = 0 ] && [ -d %{library} ]; then
    find %{library} -depth \( -name '*.pyc' -o -type d -empty \) -delete
    rmdir --ignore-fail-on-non-empty /usr/share/gridkit
fi

%preun node
if [ "$1" = 0 ] && %{has_systemd}; then
    systemctl disable --now gridkit-machinefeatures.service gridkit-machinefeatures.path || :
fi

# Runners outlive the dispatcher, so neither of these ends a workunit.
%preun server
if [ "$1" = 0 ] && %{has_systemd}; then
    systemctl stop 'gridkit-dispatch@*.service' || :
    systemctl disable gridkit-dispatch@.service || :
fi

%post server
if command -v systemd-sysusers > /dev/null; then
    systemd-sysusers gridkit-jobs.conf || :
fi

%posttrans server
if %{has_systemd}; then
    systemctl daemon-reload && systemctl try-restart 'gridkit-dispatch@*.service' || :
fi

%files common -f common.files
%doc README.md CHANGELOG.md

%files node -f node.files

%files client -f client.files

%files server -f server.files
