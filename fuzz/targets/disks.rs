//! The names of disks, and sizes: each prints as text that reads back the same.
#![cfg_attr(fuzzing, no_main)]

mod harness;

use belay_documents::volume::{MaxSize, format_size, parse_size};

harness::target!(check);

fn check(bytes: &[u8]) {
    let Ok(text) = str::from_utf8(bytes) else { return };
    if let Ok(size) = parse_size(text) {
        assert_eq!(parse_size(&format_size(size)), Ok(size));
        assert_eq!(text.parse(), Ok(MaxSize::Bytes(size)));
    }
    if let Ok(cap) = text.parse::<MaxSize>() {
        assert_eq!(cap.to_string().parse(), Ok(cap));
        assert!([0, 1, 1 << 40, u64::MAX].into_iter().all(|free| cap.within(free) <= free));
    }
    belay_controller::fuzz::disk(text);
}
