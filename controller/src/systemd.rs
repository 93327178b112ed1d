//! Readiness, the status line and the watchdog, when systemd runs the controller.

use std::net::SocketAddr;
use std::time::Duration;

use sd_notify::{NotifyState, notify, watchdog_enabled};

use crate::service::Service;

const STATUS_INTERVAL: Duration = Duration::from_secs(10);

/// Each report takes the service's lock, so a controller that cannot answer calls is restarted.
pub async fn report(service: Service, address: SocketAddr) {
    if std::env::var_os("NOTIFY_SOCKET").is_none() {
        return;
    }
    let pause = watchdog_enabled().map_or(STATUS_INTERVAL, |limit| STATUS_INTERVAL.min(limit / 3));
    let mut ready = Some(NotifyState::Ready);
    while let Ok(hosts) = service.run(|service| Ok(service.connected_hosts())).await {
        let status = format!("Listening on {address}; hosts connected: {hosts}");
        let mut states = vec![NotifyState::Status(&status), NotifyState::Watchdog];
        states.extend(ready.take());
        let _ = notify(&states);
        tokio::time::sleep(pause).await;
    }
}
