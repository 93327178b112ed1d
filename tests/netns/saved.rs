//! Every kind of file that people edit, as their editors and shells save it.

use belay_tests::{Controller, Host, Output};

use crate::folders::LINK;

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{}", text.replace('\n', "\r\n")).encode_utf16().flat_map(bytes).collect()
}

/// Puts quotes around the first value that is a word or a number.
fn quoted(text: &str, open: &str, close: &str) -> Vec<u8> {
    let values = text.lines().filter_map(|line| line.split_once(": "));
    let (key, value) = values
        .into_iter()
        .find(|(_, it)| it.bytes().all(|byte| byte.is_ascii_alphanumeric()))
        .unwrap();
    text.replacen(&format!("{key}: {value}"), &format!("{key}: {open}{value}{close}"), 1).into()
}

/// Each way to save a file, and the cause to be named where it cannot be read as it is.
type Variant = (fn(&str) -> Vec<u8>, Option<&'static str>);

const VARIANTS: [Variant; 12] = [
    (|text| format!("\u{feff}{text}").into(), None),
    (|text| text.replace('\n', "\r\n").into(), None),
    (|text| utf16(text, u16::to_le_bytes), None),
    (|text| utf16(text, u16::to_be_bytes), None),
    (|text| text.trim_end().into(), None),
    (|text| text.replace('\n', "  \n").into(), None),
    (|text| quoted(text, "'", " '"), None),
    (|text| quoted(text, "“", "”"), Some("curly quotes")),
    (|text| text.replace("\n  ", "\n\t").into(), Some("tab")),
    (|text| text.replacen(": ", ":\u{a0}", 1).into(), Some("no-break space")),
    (|text| format!("```yaml\n{text}```\n").into(), Some("Markdown")),
    (|text| [b"# caf\xe9\n", text.as_bytes()].concat(), Some("save the file as UTF-8")),
];

/// `result` gives what must not change. The file is left as it was given.
#[track_caller]
fn check(
    host: &Host,
    file: &str,
    text: &str,
    run: impl Fn() -> Output,
    result: fn(&Output) -> String,
) {
    let with = |bytes: &[u8]| {
        host.file(file, bytes);
        run()
    };
    let clean = result(&with(text.as_bytes()));
    for (number, (save, cause)) in VARIANTS.iter().enumerate() {
        let output = with(&save(text));
        match cause {
            None => assert_eq!(result(&output), clean, "{file}, variant {number}"),
            Some(cause) => {
                let names = |line: &str| line.contains(file) && line.contains(cause);
                assert!(output.to_string().lines().skip(1).any(names), "{cause}: {output}");
            }
        }
    }
    host.file(file, text);
}

/// A merge keeps values as they are written.
fn printed(output: &Output) -> String {
    assert_eq!(output.code, 0, "{output}");
    output.stdout.replace(['"', ' '], "")
}

#[test]
fn documents() {
    let host = Host::new("desk");
    let text = format!("{LINK}routes:\n  - gateway: 192.0.2.1\n");
    check(&host, "host.yaml", &text, || host.belay("validate host.yaml").run(), printed);
}

#[test]
fn cluster_folders() {
    let host = Host::new("desk");
    let files = [
        ("c/topf.yaml", "nodes:\n  - host: a\n    role: worker\ndata:\n  mtu: 9000\n".to_owned()),
        ("c/all/a.yaml.tpl", format!("{LINK}mtu: {{{{ .Data.mtu }}}}\nroutes:\n  - metric: 5\n")),
        ("c/node/a/b.yaml", format!("{LINK}routes:\n  - gateway: 192.0.2.1\n")),
    ];
    files.iter().for_each(|(file, text)| drop(host.file(file, text)));
    let render = || host.belayctl("render c --host a").run();
    files.iter().for_each(|(file, text)| check(&host, file, text, render, printed));

    host.file("c/all/a.yaml.tpl", "a: {{ default “x” .Data.a }}");
    assert!(render().exited(2).stderr.contains("curly quotes"));
    host.file("c/all/a.yaml.tpl", "apiVersion: v1alpha1\nkind: LinkConfig\nmtu: 1400\n");
    assert!(render().exited(2).stderr.contains("LinkConfig.name: this field is required"));
}

#[test]
fn the_agents_settings() {
    let host = Host::new("host");
    let file = host.prefix().join("etc/belay/agent.yaml");
    let text = "drift: report\ncontroller:\n  - https://127.0.0.1:1\nnicWait: 5s\n";
    check(
        &host,
        file.to_str().unwrap(),
        text,
        || host.belay("doctor").run(),
        |output| {
            let line = output.stdout.lines().find(|line| line.contains("settings")).unwrap();
            assert!(
                line.ends_with("valid") && output.stdout.contains("has not enrolled"),
                "{output}"
            );
            line.into()
        },
    );
}

#[test]
fn an_operators_credentials() {
    let host = Host::new("controller");
    let _controller = Controller::start(&host, "127.0.0.1:7443");
    let text =
        std::fs::read_to_string(host.path("/var/lib/belay-controller/belayctl.yaml")).unwrap();
    check(
        &host,
        "mine.yaml",
        &text,
        || host.belayctl("--config mine.yaml machine list").run(),
        printed,
    );
}
