//! Input past each stated limit is refused by name, within 256 MiB of address space.

use belay_tests::{Cmd, Host};

use crate::folders::LINK;

const CAP: &str = "prlimit --as=268435456";
const JUST_UNDER_16_MIB: usize = (16 << 20) - 100;

#[track_caller]
fn refuses(command: Cmd, limit: &str) {
    let start = std::time::Instant::now();
    let output = command.under(CAP).run().exited(2);
    // For `scripts/bench limits`.
    println!("\n{} ms: {limit}", start.elapsed().as_millis());
    assert!(output.stderr.contains(limit) && output.stdout.is_empty(), "{limit}: {output}");
}

/// `count` copies of `text`, with its number in place of each `@`.
fn numbered(text: &str, count: usize) -> String {
    (0..count).map(|number| text.replace('@', &number.to_string())).collect()
}

fn aliases(selector: &str, count: usize) -> String {
    let fields = format!("kind: LinkAliasConfig, name: a@, selector: {{match: \"{selector}\"}}");
    numbered(&format!("--- {{apiVersion: v1alpha1, {fields}}}\n"), count)
}

fn desk() -> Host {
    let host = Host::new("desk");
    host.file("base", LINK);
    host.file("c/topf.yaml", "nodes: [{host: a, role: worker}]");
    host
}

#[test]
fn every_command_has_the_limits_of_the_loader_and_of_selectors() {
    let host = desk();
    let doubling = (1..50).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    for (text, limit) in [
        ("#".repeat((16 << 20) + 1), "limit of 16 MiB"),
        ("[".repeat(65) + &"]".repeat(65), "limit of 64"),
        ("- ".repeat(JUST_UNDER_16_MIB / 2), "limit of 64"),
        (format!("a0: &a0 x\n{}", String::from_iter(doubling)), "limit of 250000 values"),
        (aliases(&"true||".repeat(700), 1), "limit of 4 KiB"),
        (aliases(&format!("{}true{}", "(".repeat(1000), ")".repeat(1000)), 1), "limit of 32"),
    ] {
        host.file("c/all/x.yaml", text);
        refuses(host.belay("validate c/all/x.yaml"), limit);
        refuses(host.belayctl("patch base --patch c/all/x.yaml"), limit);
        refuses(host.belayctl("render c --host a"), limit);
    }
}

#[test]
fn endless_input_is_cut_off() {
    let host = desk();
    host.file("endless", "yes 'a: b' | \"$@\"");
    refuses(host.belay("validate -").under("sh endless"), "limit of 16 MiB");
    refuses(host.belayctl("patch base --patch -").under("sh endless"), "limit of 16 MiB");
    refuses(host.belayctl("--config /dev/zero machine list"), "limit of 16 MiB");
    host.file("c/topf.yaml", "nodesProvider: 'yes'");
    refuses(host.belayctl("render c --host a"), "limit of 16 MiB");
}

#[test]
fn millions_of_values_or_errors_in_less_than_16_mib() {
    let host = desk();
    host.file("values", "- a\n".repeat(JUST_UNDER_16_MIB / 4));
    refuses(host.belay("validate values"), "limit of 1000000 keys and values");
    host.file("errors", "- !a b\n".repeat(JUST_UNDER_16_MIB / 7));
    refuses(host.belay("validate errors"), "the limit is 200");
    host.file(
        "c/all/x.yaml",
        LINK.to_owned() + &numbered("k@: aaaaaaaaaaaaaaaaaaaaaaa\n", 499_000),
    );
    refuses(host.belayctl("render c --host a"), "the limit is 200");
}

#[test]
fn what_is_cheap_to_write_and_costly_to_validate() {
    let host = desk();
    let list = format!("[{}1]", "1,".repeat(500));
    let interfaces = |items: String| format!("machine:\n network:\n  interfaces:\n{items}");
    for (text, limit) in [
        (format!("[{}]", ",".repeat(JUST_UNDER_16_MIB)), "limit of 400000"),
        ("--- a\n".repeat(100_001), "limit of 100000 documents"),
        (format!("{LINK}routes:\n{}", "- a\n".repeat(250_001)), "limit of 250000 list items"),
        (interfaces("  - interface: a\n".repeat(10_001)), "limit of 10000 entries for links"),
        (
            interfaces(format!("  - deviceSelector: {{driver: {}}}", "a".repeat(256))),
            "limit of 255",
        ),
        (aliases("true", 1025), "limit of 64 KiB of selectors"),
        (aliases("[1].all(a, [1].all(b, [1].all(c, true)))", 1), "limit of 2"),
        (aliases(&format!("{list}.all(a, {list}.all(b, a == b))"), 1), "limit of 50000 steps"),
        (aliases("link.driver.matches('(a{999}){999}')", 1), "limit of 256 KiB"),
    ] {
        refuses(host.belay("validate -").stdin(text), limit);
    }
}

#[test]
fn what_is_cheap_to_write_and_costly_to_merge() {
    let host = desk();
    let (deep, lines) = ("{a: ".repeat(60), "a\\n".repeat(200_000));
    let large = format!("cluster: {{a: {}}}", "a".repeat(9 << 20));
    for (base, patch, limit) in [
        (LINK, format!("cluster: {deep}\"{lines}\"{}", "}".repeat(60)), "limit of 16 MiB"),
        (&large, large.clone(), "limit of 16 MiB"),
        (
            LINK,
            format!("cluster:\n{}", numbered(" a@: {$patch: delete}\n", 21_000)),
            "limit of 100000000 steps",
        ),
    ] {
        host.file("base", base);
        refuses(host.belayctl("patch base --patch -").stdin(patch), limit);
    }
}

#[test]
fn links_that_multiply_a_folder() {
    let host = desk();
    host.sh("cd c; ln -s d0 all; mkdir d20; for n in $(seq 0 19); do \
             mkdir d$n; ln -s ../d$((n + 1)) d$n/a; ln -s ../d$((n + 1)) d$n/b; done");
    refuses(host.belayctl("render c --host a"), "limit of 10000 files and folders");
}

#[test]
fn templates() {
    let host = desk();
    let elses = |count| format!("{{{{if 0}}}}{}{{{{end}}}}", "{{else if 0}}".repeat(count));
    let forever = |call: &str| format!("{{{{range 9999999999}}}}{{{{$_ := {call}}}}}{{{{end}}}}");
    for (template, limit) in [
        ("a".repeat(JUST_UNDER_16_MIB), "limit of 1 MiB"),
        ("{{1}}".repeat(50_001), "limit of 50000 actions"),
        (elses(5001), "limit of 5000 `else`s"),
        (elses(5000) + "{{repeat 99999999999 `a`}}", "limit of 16 MiB"),
        (r#"{{define "t"}}{{template "t"}}{{end}}{{template "t"}}"#.into(), "limit of 100"),
        ("{{range 99}}{{repeat 999999 `x`}}{{end}}".into(), "limit of 16 MiB"),
        (r#"{{repeat 2000000 "\n"}}"#.into(), "limit of 1000000 lines"),
        ("{{$l := 1}}{{range 99}}{{$l = list $l}}{{end}}".into(), "limit of 64"),
        ("{{$a := repeat 9000000 `a`}}".repeat(60), "limit of 48 MiB"),
        (forever("1"), "limit of 1000000 steps"),
        (forever("repeat 9000000 `a`"), "limit of 1000000 steps"),
    ] {
        host.file("c/all/x.yaml.tpl", template);
        refuses(host.belayctl("render c --host a"), limit);
    }
}
