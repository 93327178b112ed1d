# packaging/build stages the files. The scriptlets use no systemd macros, so that any distribution's
# rpmbuild makes the same package.
Name: belay-controller
Version: %{belay_version}
Release: 1
Summary: Controller for a fleet of Belay hosts
License: Apache-2.0
Requires(post): systemd
Requires(preun): systemd

%description
The controller keeps the inventory and configuration of hosts that run the
Belay agent, and is their certificate authority.

This package holds the controller and belayctl, the operator's command line.

%install
cp -a %{staged}/. %{buildroot}
install -Dm 644 -t %{buildroot}/usr/share/licenses/%{name} %{_sourcedir}/LICENSE

%post
# The unit is not enabled here: an operator may want only belayctl, or have a backup to restore.
systemd-sysusers belay-controller.conf
systemd-tmpfiles --create belay-controller.conf || :
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    systemctl try-restart belay-controller.service || :
fi

%preun
[ "$1" = 0 ] || exit 0
if [ -d /run/systemd/system ]; then
    systemctl stop belay-controller.service || :
fi
systemctl --quiet disable belay-controller.service || :

%files
%dir /etc/belay
%config(noreplace) /etc/belay/controller.env
/usr/bin/belay-controller
/usr/bin/belayctl
/usr/lib/systemd/system/*
/usr/lib/sysusers.d/*
/usr/lib/tmpfiles.d/*
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/site-functions/*
%doc /usr/share/man/man1/*
%doc /usr/share/doc/%{name}
%license /usr/share/licenses/%{name}
