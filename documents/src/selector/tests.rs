use super::*;

fn nic() -> LinkFacts {
    let permanent_addr = vec![0, 0, 0x5e, 0, 0x53, 0x0a];
    LinkFacts { permanent_addr, driver: "igb".into(), link_type: 1, ..LinkFacts::default() }
}

fn picks_nic(source: &str) -> bool {
    source.parse::<LinkSelector>().unwrap().matches(&nic()).unwrap()
}

#[test]
fn link_selectors_take_any_spelling_of_a_mac() {
    for source in [
        r#"mac(link.permanent_addr) == "00:00:5e:00:53:0a""#,
        r#""00-00-5E-00-53-0A" == mac(link.permanent_addr)"#,
        r#"mac(link.permanent_addr) in ["00:00:5E:00:53:0B", "00:00:5E:00:53:0A"]"#,
        r#"glob("00:00:5E:*", mac(link.permanent_addr)) && link.driver == "igb""#,
        r#"mac(link.permanent_addr).endsWith("0A") && link.type == 1"#,
        r#"mac(link.hardware_addr) == "" && link.driver.matches("^i.b$") && has(link.mtu)"#,
    ] {
        assert!(picks_nic(source), "{source}");
    }
    assert!(!picks_nic(r#"mac(link.permanent_addr) != "00:00:5E:00:53:0A""#));
    assert!(!picks_nic(r#"link.driver == "IGB""#));
}

#[test]
fn disk_and_volume_selectors_see_their_facts() {
    let symlinks = vec!["/dev/disk/by-id/a".to_owned()];
    let disk =
        DiskFacts { size: 1 << 40, transport: "nvme".into(), symlinks, ..DiskFacts::default() };
    for (source, expected) in [
        ("disk.transport == 'nvme' && !system_disk && disk.size >= 500u * GB", true),
        ("disk.size > 1u * TiB", false),
        ("'/dev/disk/by-id/a' in disk.symlinks", true),
        ("disk.symlinks.filter(s, glob('*/by-id/*', s)).exists(s, s.endsWith('a'))", true),
        ("disk.symlinks.map(s, size(s)).exists_one(n, n > 99)", false),
    ] {
        assert_eq!(
            source.parse::<DiskSelector>().unwrap().matches(&disk),
            Ok(expected),
            "{source}"
        );
    }
    assert!("disk.symlinks[5] == ''".parse::<DiskSelector>().unwrap().matches(&disk).is_err());
    let volume = VolumeFacts { name: "ext4".into(), ..VolumeFacts::default() };
    let selector: VolumeSelector = "volume.name == 'ext4' && disk.size > 0u".parse().unwrap();
    assert_eq!(selector.matches(&volume, &disk), Ok(true));
}

#[test]
fn mistakes_are_caught_without_hardware() {
    for (source, expected) in [
        ("disk.sise > 1u", "did you mean `size`?"),
        ("false && disk.symlinks.exists(s, s.startWith('a'))", "did you mean `startsWith`?"),
        ("disk.size > 100 * GiB", "`100u * GiB`"),
        ("disk.size != 'big'", "uint and string"),
        ("disk.model", "gives string"),
        ("disk.transport == nvme", "put text in quotes"),
        ("link.driver == 'igb'", "no variable `link`"),
        ("disk.model = 'a'", "`==`"),
        ("disk.model == “a”", "curly"),
        ("disk.model.matches('*a')", "regular expression"),
        ("1 in disk.symlinks", "int and list(string)"),
        ("", "empty"),
    ] {
        let error = source.parse::<DiskSelector>().unwrap_err().to_string();
        assert!(error.contains(expected), "{source}: {error}");
    }
    for (source, expected) in [
        ("link.permanent_addr == '00:00:5e:00:53:0a'", "mac(...)"),
        ("mac(link.permanent_addr) == '00:00:5e:00:53'", "not a MAC"),
        ("link.name == 'eth0'", "bus_path"),
    ] {
        let error = source.parse::<LinkSelector>().unwrap_err().to_string();
        assert!(error.contains(expected), "{source}: {error}");
    }
}

#[test]
fn deep_expressions_are_refused_without_overflowing_the_stack() {
    for source in [
        "(".repeat(2000) + "true" + &")".repeat(2000),
        "[".repeat(4000),
        "1+".repeat(2000) + "1 > 0",
        "link".to_owned() + &".a".repeat(2000),
        "link".to_owned() + &"[0]".repeat(1300),
        "true?true:".repeat(400) + "true",
        "[1].all(a, [1].all(b, [1].all(c, true)))".into(),
        "true || ".repeat(600) + "true",
    ] {
        let error = source.parse::<LinkSelector>().unwrap_err().to_string();
        assert!(error.contains("limit of"), "{}: {error}", &source[..20]);
    }
}

#[test]
fn whatever_compiles_evaluates_on_a_small_stack() {
    let evaluate = || {
        for terms in [SHALLOW - 2, MAX_NESTING - 2] {
            assert!(picks_nic(&("1+".repeat(terms) + "1 > 0")));
        }
        assert!(picks_nic(&("false || ".repeat(100) + "true")));
    };
    std::thread::Builder::new().stack_size(1 << 20).spawn(evaluate).unwrap().join().unwrap();
}

#[test]
fn only_a_star_is_special_in_a_glob() {
    for (pattern, text, expected) in [
        ("*", "", true),
        ("a*b*c", "a-b-b-c", true),
        ("ab*ba", "aba", false),
        ("a*b*c", "ac", false),
        ("a?", "ab", false),
        ("a", "ab", false),
    ] {
        assert_eq!(glob(pattern, text), expected, "{pattern} {text}");
    }
}
