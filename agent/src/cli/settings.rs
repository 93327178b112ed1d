//! The daemon's settings: flags and `BELAY_*` variables, then `/etc/belay/agent.yaml`, then the kernel command line.

use std::net::SocketAddr;
use std::time::Duration;
use std::{fs, io};

use belay_documents::Problem;
use belay_documents::yaml;
use clap::builder::BoolishValueParser;
use clap::{Args, Command, FromArgMatches};

use crate::engine::{DaemonSettings, DriftPolicy};
use crate::paths::Paths;

const FILE: &str = "/etc/belay/agent.yaml";
const RESCUE_AFTER: Duration = Duration::from_secs(5 * 60);
const NIC_WAIT: Duration = Duration::from_secs(30);

/// The other sources are read as these same flags, so that one grammar serves them all.
#[derive(Args, Debug, Default, PartialEq)]
pub struct Run {
    /// The controller, as https://HOST:PORT. Repeat it for other addresses of the same one
    #[arg(long, value_name = "URL", env = "BELAY_CONTROLLER", value_delimiter = ',')]
    controller: Vec<String>,
    /// A join token from `belayctl token create`. It is needed only until the host has enrolled
    #[arg(long, env = "BELAY_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// What to do when another program changes what Belay owns [default: repair]
    #[arg(long, env = "BELAY_DRIFT", ignore_case = true)]
    drift: Option<DriftPolicy>,
    /// The shell command to run when an operator asks for a reboot [default: systemctl reboot]
    #[arg(long, value_name = "COMMAND", env = "BELAY_REBOOT_COMMAND")]
    reboot_command: Option<String>,
    /// Run DHCP on NICs that no document names and no other manager holds
    #[arg(long, value_name = "BOOL", env = "BELAY_BOOTSTRAP_DHCP", num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    bootstrap_dhcp: Option<bool>,
    /// Run DHCP on unclaimed NICs when the one that carried management is gone [default: true]
    #[arg(long, value_name = "BOOL", env = "BELAY_RESCUE", num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    rescue: Option<bool>,
    /// How long the controller has to be out of reach before that [default: 5m]
    #[arg(long, value_name = "DURATION", env = "BELAY_RESCUE_AFTER", value_parser = super::args::duration)]
    rescue_after: Option<Duration>,
    /// How long the boot waits for NICs, leases and volumes [default: 30s]
    #[arg(long, value_name = "DURATION", env = "BELAY_NIC_WAIT", value_parser = super::args::duration)]
    nic_wait: Option<Duration>,
    /// Serve Prometheus metrics at http://ADDR/metrics, to anyone who can connect
    #[arg(long, value_name = "ADDR", env = "BELAY_METRICS", value_parser = belay_protocol::parse_listen)]
    metrics: Option<SocketAddr>,
}

impl Run {
    /// What the daemon would have from `BELAY_*` variables alone.
    pub fn from_environment() -> Self {
        let matches = Self::augment_args(Command::new("")).try_get_matches_from([""]);
        matches.and_then(|matches| Self::from_arg_matches(&matches)).unwrap_or_default()
    }

    /// Also returns what is wrong in the file and on the kernel command line. Those entries are left out.
    pub fn complete(self, paths: &Paths) -> (DaemonSettings, Vec<String>) {
        let mut problems = Vec::new();
        let path = paths.host(FILE);
        let file = match fs::File::open(&path).and_then(yaml::read) {
            Ok(bytes) => from_file(&path.display().to_string(), &bytes, &mut problems),
            Err(error) => {
                problems.extend(
                    (error.kind() != io::ErrorKind::NotFound)
                        .then(|| format!("cannot read {}: {error}", path.display())),
                );
                Self::default()
            }
        };
        let kernel = from_kernel(
            &String::from_utf8_lossy(&fs::read("/proc/cmdline").unwrap_or_default()),
            &mut problems,
        );
        let all = self.or(file).or(kernel);
        let settings = DaemonSettings {
            controllers: all.controller,
            token: all.token,
            drift: all.drift.unwrap_or_default(),
            reboot_command: all.reboot_command,
            bootstrap_dhcp: all.bootstrap_dhcp.unwrap_or(false),
            rescue_after: all
                .rescue
                .unwrap_or(true)
                .then(|| all.rescue_after.unwrap_or(RESCUE_AFTER)),
            nic_wait: all.nic_wait.unwrap_or(NIC_WAIT),
            metrics: all.metrics,
        };
        (settings, problems)
    }

    fn or(self, weaker: Self) -> Self {
        Self {
            controller: if self.controller.is_empty() {
                weaker.controller
            } else {
                self.controller
            },
            token: self.token.or(weaker.token),
            drift: self.drift.or(weaker.drift),
            reboot_command: self.reboot_command.or(weaker.reboot_command),
            bootstrap_dhcp: self.bootstrap_dhcp.or(weaker.bootstrap_dhcp),
            rescue: self.rescue.or(weaker.rescue),
            rescue_after: self.rescue_after.or(weaker.rescue_after),
            nic_wait: self.nic_wait.or(weaker.nic_wait),
            metrics: self.metrics.or(weaker.metrics),
        }
    }

    /// Reads one setting. `spell` turns a flag's name into the source's own.
    fn one(key: &str, value: Option<&str>, spell: impl Fn(&str) -> String) -> Result<Self, String> {
        let grammar = Self::augment_args(Command::new("").no_binary_name(true))
            .mut_args(|flag| flag.env(None));
        let flags: Vec<&str> = grammar.get_arguments().filter_map(|flag| flag.get_long()).collect();
        let Some(flag) = flags.iter().find(|flag| spell(flag) == key) else {
            return Err(format!(
                "there is no such setting; use {}",
                flags.iter().map(|flag| spell(flag)).collect::<Vec<_>>().join(", ")
            ));
        };
        let argument =
            value.map_or_else(|| format!("--{flag}"), |value| format!("--{flag}={}", value.trim()));
        let parsed = grammar
            .clone()
            .try_get_matches_from([argument])
            .and_then(|matches| Self::from_arg_matches(&matches));
        parsed.map_err(|error| {
            let text = error.to_string();
            let lines =
                text.trim_start_matches("error: ").lines().take_while(|line| !line.is_empty());
            lines.map(str::trim).collect::<Vec<_>>().join(" ")
        })
    }
}

fn from_file(name: &str, bytes: &[u8], problems: &mut Vec<String>) -> Run {
    let documents = yaml::load(name, bytes).unwrap_or_else(|errors| {
        problems.push(errors.to_string());
        Vec::new()
    });
    let mut settings = Run::default();
    for document in documents.iter().filter(|document| !document.is_null()) {
        let Some(entries) = document.as_map() else {
            problems.push(
                Problem::new(&document.position, "", "expected lines such as `controller: URL`")
                    .to_string(),
            );
            continue;
        };
        for entry in entries.iter().filter(|entry| !entry.value.is_null()) {
            let texts = entry
                .value
                .as_list()
                .unwrap_or(std::slice::from_ref(&entry.value))
                .iter()
                .map(|node| node.as_str().map(str::trim));
            let value = texts
                .collect::<Option<Vec<_>>>()
                .ok_or_else(|| "expected a plain value".to_owned());
            match value
                .and_then(|value| Run::one(&entry.key.text, Some(&value.join(",")), camel_case))
            {
                Ok(one) => settings = one.or(settings),
                Err(why) => {
                    problems.push(Problem::new(&entry.position, &entry.key.text, why).to_string())
                }
            }
        }
    }
    settings
}

fn from_kernel(command_line: &str, problems: &mut Vec<String>) -> Run {
    let mut quoted = false;
    let words = command_line.split(|it: char| {
        quoted ^= it == '"';
        it.is_whitespace() && !quoted
    });
    let mut settings = Run::default();
    for word in words.map(|word| word.replace('"', "")).filter(|word| word.starts_with("belay.")) {
        let (key, value) =
            word.split_once('=').map_or((&*word, None), |(key, value)| (key, Some(value)));
        // The kernel makes no difference between the two in its own parameters.
        match Run::one(&key.replace('_', "-"), value, |flag| format!("belay.{flag}")) {
            Ok(one) => {
                settings = Run {
                    controller: [&settings.controller[..], &one.controller].concat(),
                    ..one.or(settings)
                }
            }
            Err(why) => problems.push(format!("kernel command line: {key}: {why}")),
        }
    }
    settings
}

fn camel_case(flag: &str) -> String {
    let capitalise = |word: &str| {
        word.chars().take(1).flat_map(char::to_uppercase).chain(word.chars().skip(1)).collect()
    };
    flag.split('-')
        .enumerate()
        .map(|(index, word)| if index == 0 { word.to_owned() } else { capitalise(word) })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_wins_over_the_kernel_command_line_key_by_key() {
        let mut problems = Vec::new();
        let file =
            from_file("agent.yaml", b"\xef\xbb\xbfrescue: no\r\nnicWait: '5s'\r\n", &mut problems);
        let line = r#"quiet belay.controller=a:1 belay.controller=b:1 belay.rescue=1 belay.bootstrap_dhcp belay.reboot-command="a b""#;
        let expected = Run {
            controller: vec!["a:1".into(), "b:1".into()],
            reboot_command: Some("a b".into()),
            bootstrap_dhcp: Some(true),
            rescue: Some(false),
            nic_wait: Some(Duration::from_secs(5)),
            ..Run::default()
        };
        assert_eq!((file.or(from_kernel(line, &mut problems)), problems), (expected, Vec::new()));
    }

    #[test]
    fn quotes_spaces_and_case_make_no_difference() {
        let read = |text: &str| {
            let mut problems = Vec::new();
            (from_file("agent.yaml", text.as_bytes(), &mut problems), problems)
        };
        let (clean, _) = read("controller: [a:1, b:1]\ndrift: report\nrescue: false\n");
        let typed = read("controller : ['a:1 ', ' b:1']  \ndrift:\t Report\nrescue: 'False'");
        assert_eq!(typed, (clean, Vec::new()));
    }

    #[test]
    fn a_bad_entry_is_named_and_the_rest_still_count() {
        let mut problems = Vec::new();
        let settings = from_file(
            "agent.yaml",
            b"controller: [a:1, b:1]\nnicwait: 5s\ndrift: fix\n",
            &mut problems,
        );
        assert_eq!(settings.controller, ["a:1", "b:1"]);
        assert!(
            problems[0].starts_with("agent.yaml:2:1: nicwait: there is no such setting")
                && problems[0].contains("nicWait")
        );
        assert!(
            problems[1].starts_with("agent.yaml:3:1: drift:")
                && problems[1].contains("repair, report"),
            "{problems:?}"
        );
    }
}
