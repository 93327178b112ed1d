//! `belayctl patch` and `render`, with the real sops and age. vals is a stand-in.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use belay_tests::{Cmd, Host};

pub const LINK: &str = "apiVersion: v1alpha1\nkind: LinkConfig\nname: net0\n";
const TOPF: &str = "nodes: [{host: a, role: worker}]\n";

pub fn example() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/cluster")
}

pub fn with_key(command: Cmd) -> Cmd {
    command.env("SOPS_AGE_KEY_FILE", example().join("example-age-key.txt"))
}

/// Writes a file that is encrypted to the example's key.
pub fn encrypted(host: &Host, name: &str, content: &str, options: &str) {
    let recipient = host.command("age-keygen -y").arg(example().join("example-age-key.txt")).ok();
    let sops = format!("sops --encrypt --in-place --age {recipient} {options}");
    host.command(&sops).arg(host.file(name, content)).ok();
}

fn render(host: &Host, options: &str) -> Cmd {
    with_key(host.belayctl("render c --host a").args(options))
}

#[test]
fn patch_merges_in_order_and_names_the_line_of_a_bad_key() {
    let host = Host::new("desk");
    host.file("base", format!("{LINK}mtu: 1500\nup: true\n"));
    host.file("one", format!("{LINK}mtu: 1400\n"));
    host.file("bad", format!("# A comment\n{LINK}mut: 1\n"));
    let patched =
        host.belayctl("patch base --patch one --patch -").stdin(format!("{LINK}mtu: 1300"));
    assert_eq!(patched.ok(), format!("{LINK}mtu: 1300\nup: true\n"));
    let refused = host.belayctl("patch base --patch @one bad").run().exited(2);
    assert!(refused.stdout.is_empty() && refused.stderr.contains("bad:5:1"), "{refused}");
}

#[test]
fn the_example_renders_and_explains_itself() {
    let host = Host::new("desk");
    let render =
        |options| with_key(host.belayctl("render --host worker-2").arg(example()).args(options));
    let explained = render("--explain").run().exited(0);
    for (value, origin) in [
        ("mtu: 1400", "node/worker-2/10-mtu.yaml:5"),
        ("address: 198.51.100.200/24", "worker/10-storage.yaml.tpl:7"),
        ("password: \"*** redacted ***\"", "all/30-registry.sops.yaml:5"),
    ] {
        let explains = |line: &str| line.contains(value) && line.ends_with(origin);
        assert!(explained.stdout.lines().any(explains), "{value}: {explained}");
    }
    assert_eq!(explained.stderr, "");
    assert!(render("--show-secrets").ok().contains("password: not-a-real-password"));
}

#[test]
fn secrets_stay_hidden_when_re_encoded_and_in_errors() {
    let host = Host::new("desk");
    let data = "data:\n  key: hunter-two\n  pem: |\n    first-line\n    second-line\n";
    encrypted(&host, "c/topf.yaml", &format!("{TOPF}{data}"), "");
    let files =
        "machine:\n  files:\n    # A comment\n    - content: in-a-list\n    - content: ''\n";
    encrypted(&host, "c/all/a.yaml", &format!("{files}---\n{LINK}up: true\n"), "");
    let template = "machine:\n  token: {{ .Data.key | b64enc }}\n  env: {{ toJson .Data }}\n";
    host.file("c/all/b.yaml.tpl", template);
    let hidden = ["hunter", "aHVudGVyLXR3bw", "first-line", "second-line", "in-a-list"];

    let (clear, masked) = (render(&host, "--show-secrets").ok(), render(&host, "").ok());
    assert!(hidden.iter().all(|secret| clear.contains(secret)), "{clear}");
    assert!(!hidden.iter().any(|secret| masked.contains(secret)), "{masked}");
    assert!(masked.ends_with(&format!("{LINK}up: true\n")), "{masked}");

    for bad in
        ["mtu: {{ .Data.key | upper }}", "{{ .Data.key | upper | fail }}", "{{ .Data.key }}: 1"]
    {
        host.file("c/all/c.yaml.tpl", format!("{LINK}{bad}\n"));
        let error = render(&host, "").run().exited(2).stderr;
        assert!(
            error.contains("c.yaml.tpl:4:") && !error.to_lowercase().contains("hunter"),
            "{error}"
        );
    }
}

#[test]
fn only_a_file_that_needs_sops_or_vals_fails_without_them() {
    let host = Host::new("desk");
    let bare = || render(&host, "").env("PATH", host.prefix());
    host.file("c/topf.yaml", TOPF);
    host.file("c/all/a.yaml", "machine: {token: see ref+vault://x}");
    host.file("c/all/b.yaml.tpl", "cluster: {id: 'ref+vault://x'}");
    assert!(bare().ok().contains("id: ref+vault://x"));

    host.file("c/all/a.yaml", "machine: {token: 'ref+vault://x'}");
    assert!(bare().run().exited(2).stderr.contains("`vals` is not installed"));
    encrypted(&host, "c/all/a.yaml", "machine: {token: x}", "");
    assert!(bare().run().exited(2).stderr.contains("`sops` is not installed"));
    let keyless = render(&host, "").env("SOPS_AGE_KEY_FILE", host.file("no-keys", ""));
    assert!(keyless.run().exited(2).stderr.contains("`sops` failed"));
}

#[test]
fn vals_is_given_the_decrypted_file_on_standard_input() {
    let host = Host::new("desk");
    let script = "#!/bin/sh\n[ \"$*\" = 'eval -f -' ] && sed 's|ref+echo://|resolved-|'\n";
    let vals = host.file("bin/vals", script);
    fs::set_permissions(&vals, fs::Permissions::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", vals.parent().unwrap().display(), std::env::var("PATH").unwrap());
    let render = |options| render(&host, options).env("PATH", &path);
    host.file("c/topf.yaml", TOPF);
    encrypted(&host, "c/all/a.yaml", "machine: {token: 'ref+echo://one'}", "");
    host.file("c/all/b.yaml", "cluster: {id: 'ref+echo://two', clusterName: plain}");

    let clear = render("--show-secrets").ok();
    assert!(clear.contains("token: resolved-one") && clear.contains("id: resolved-two"), "{clear}");
    let masked = render("").ok();
    assert!(!masked.contains("resolved") && masked.contains("clusterName: plain"), "{masked}");
    host.file("c/all/b.yaml", "cluster: {id: 'ref+other://two'}");
    assert!(render("").run().exited(2).stderr.contains("b.yaml:1:15: vals did not resolve"));
}

#[test]
fn a_secret_stays_hidden_when_yaml_takes_it_apart() {
    let host = Host::new("desk");
    let data = r#"data:
  secretJson: '{"pass": "hidden-1"}'
  secretYaml: "one: hidden-2\ntwo: hidden-3"
  secretHash: 'hidden-4 #tail'
  secretEscape: 'hidden-5\\x'
"#;
    encrypted(&host, "c/topf.yaml", &format!("{TOPF}{data}"), "--encrypted-regex ^secret");
    let template = r#"machine:
  env: {{ .Data.secretJson }}
  nodeLabels: {{ .Data.secretYaml | nindent 4 }}
  token: {{ .Data.secretHash }}
  certSANs: [public, {{ .Node.Role }}, "{{ .Data.secretEscape }}"]
"#;
    host.file("c/all/a.yaml.tpl", template);
    assert_eq!(render(&host, "--show-secrets").ok().matches("hidden").count(), 5);
    let masked = render(&host, "").ok();
    assert!(!masked.contains("hidden"), "{masked}");
    assert!(masked.contains("- public") && masked.contains("- worker"), "{masked}");
}
