# packaging/build stages the files. The scriptlets use no systemd macros, so that any distribution's
# rpmbuild makes the same package.
Name: belay
Version: %{belay_version}
Release: 1
Summary: Network and disk agent for bare-metal hosts
License: Apache-2.0
Requires: systemd
Requires(post): systemd
Requires(preun): systemd
Recommends: e2fsprogs
Recommends: xfsprogs

%description
Belay reports a host's NICs and disks to a controller, receives Talos-format
documents and applies them. A change that cuts the host off is undone.

This package holds the daemon and its local command line. It changes nothing
until it is given documents.

%install
cp -a %{staged}/. %{buildroot}
install -Dm 644 -t %{buildroot}/usr/share/licenses/%{name} %{_sourcedir}/LICENSE

%post
systemd-tmpfiles --create belay.conf || :
if [ "$1" = 1 ]; then
    systemctl --quiet enable belay.service || :
fi
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    if [ "$1" = 1 ]; then
        systemctl start belay.service || :
    else
        systemctl try-restart belay.service || :
    fi
fi

%preun
[ "$1" = 0 ] || exit 0
# In a chroot, the links are some other system's.
if [ -d /run/systemd/system ]; then
    systemctl stop belay.service || :
    # Without this, nothing would configure Belay's links at the next boot.
    if ! belay release; then
        echo "belay: the links were not handed back, so the package stays." >&2
        echo "belay: see \"Removal\" in /usr/share/doc/belay/install.md." >&2
        systemctl start belay.service
        exit 1
    fi
fi
systemctl --quiet disable belay.service || :

%files
%dir /etc/belay
%config(noreplace) /etc/belay/agent.yaml
/usr/bin/belay
/usr/lib/systemd/system/*
/usr/lib/tmpfiles.d/*
/usr/libexec/belay
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/site-functions/*
%doc /usr/share/man/man1/*
%doc /usr/share/doc/%{name}
%license /usr/share/licenses/%{name}
