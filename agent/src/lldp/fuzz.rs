//! No frame puts a control character on an operator's terminal.

pub fn check(frame: &[u8]) {
    let Some((neighbour, _)) = super::frame::parse(frame) else { return };
    let optional = neighbour.system_name.iter().chain(&neighbour.port_description);
    for text in optional.chain([&neighbour.chassis_id, &neighbour.port_id]) {
        assert!(!text.is_empty() && !text.contains(char::is_control), "{text:?}");
    }
    assert!(neighbour.vlan.is_none_or(|id| (1..=4094).contains(&id)));
}
