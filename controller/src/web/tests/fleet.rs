use serde_json::json;

use super::*;

/// Every tenth host is pending. Of the others, every seventh holds a change.
fn fill(site: &Site, hosts: usize) -> Vec<Peer> {
    let add = |number: usize| {
        let (high, low) = (number >> 8, number & 0xff);
        let mac = format!("02:00:00:00:{high:02x}:{low:02x}");
        let host = site.enrol(message(json!({
            "host": {"hostname": format!("new-{number}"), "serial": format!("SN{number}X")},
            "links": [{"name": "eno1", "permanentMac": mac}],
        })));
        if !number.is_multiple_of(10) {
            let labels = [format!("rack=r{}", number % 20)];
            let approval = json!({"name": format!("node-{number:05}"), "labels": labels});
            site.change(&host, Change::Approve(message(approval)));
            let links = json!([{"name": "eno1", "addresses": [format!("198.18.{high}.{low}/15")]}]);
            let status = json!({"links": links, "rebootRequired": number.is_multiple_of(7)});
            site.report(&host, json!({"status": status}));
        }
        host
    };
    (1..=hosts).map(add).collect()
}

async fn listed(site: &Site, query: &str) -> Vec<String> {
    let html = site.get(&format!("/?{query}")).await.html;
    let rows = html.split(r#"<th scope="row">"#).skip(1);
    rows.map(|row| row.split(['>', '<']).nth(2).unwrap().into()).collect()
}

#[tokio::test]
async fn pending_hosts_come_first_and_search_filters_and_pages_follow_every_change() {
    let site = Site::new().await;
    site.get("/").await.assert_has("No host has enrolled yet");
    let hosts = fill(&site, 53);
    let first = listed(&site, "").await;
    assert_eq!((first.len(), &*first[4], &*first[5]), (50, "new-50", "node-00001"));
    site.get("/?role=&page=x").await.assert_has(r#"href="/?page=2">Next"#);
    for (query, expected) in [
        ("page=999", &["node-00051", "node-00052", "node-00053"][..]),
        ("q=RACK%3Dr1", &["node-00001", "node-00021", "node-00041"]),
        ("q=rack%3Dr1+18.0.2", &["node-00021"]),
        ("q=sn20x", &["new-20"]),
        ("q=00:00:1F", &["node-00031"]),
        ("q=node-0004&state=reboot-required", &["node-00042", "node-00049"]),
        ("role=control-plane", &[]),
        ("connection=offline", &[]),
    ] {
        assert_eq!(listed(&site, query).await, expected, "{query}");
    }

    let Fixture { service, admin, .. } = &site.fixture;
    service.disconnect(&hosts[1].session, None).unwrap();
    service.remove(admin, &hosts[0].id).unwrap();
    site.report(&hosts[41], json!({"status": {"rebootRequired": true, "overridden": true}}));
    assert_eq!(listed(&site, "connection=offline").await, ["node-00002"]);
    assert_eq!(listed(&site, "q=rack%3Dr1").await, ["node-00021", "node-00041"]);
    for state in ["overridden", "reboot-required"] {
        assert_eq!(listed(&site, &format!("q=00042&state={state}")).await, ["node-00042"]);
    }
    site.report(&hosts[2], json!({"status": {"rescue": true}}));
    assert_eq!(listed(&site, "state=rescue").await, ["node-00003"]);
}
