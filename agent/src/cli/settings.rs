//! The daemon's settings: flags and `BELAY_*` variables, then `/etc/belay/agent.yaml`, then the kernel command line.

use std::net::SocketAddr;
use std::time::Duration;
use std::{fmt, fs, io, iter};

use belay_documents::Problem;
use belay_documents::yaml;
use clap::builder::BoolishValueParser;
use clap::{Args, Command, FromArgMatches};
use heck::{ToKebabCase, ToLowerCamelCase};
use serde::Deserialize;
use serde::de::{self, value::MapDeserializer};

use super::duration;
use crate::daemon::{DaemonSettings, DriftPolicy};
use crate::driver;
use crate::sys::paths::Paths;

const FILE: &str = "/etc/belay/agent.yaml";
const RESCUE_AFTER: Duration = Duration::from_secs(5 * 60);
const HOOK_TIMEOUT: Duration = Duration::from_secs(15 * 60);
const NIC_WAIT: Duration = Duration::from_secs(30);

/// On the kernel command line, these mean `true` without a value.
const SWITCHES: [&str; 2] = ["bootstrapDhcp", "rescue"];

// What one source sets. A doc comment here would replace the command's own in its help.
#[derive(Args, Debug, Default, Deserialize, PartialEq)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Run {
    /// The controller, as https://HOST:PORT. Repeat it for other addresses of the same one
    #[arg(long, value_name = "URL", env = "BELAY_CONTROLLER", value_delimiter = ',')]
    #[serde(deserialize_with = "text::list")]
    controller: Vec<String>,
    /// A join token from `belayctl token create`. It is needed only until the host has enrolled
    #[arg(long, env = "BELAY_TOKEN", hide_env_values = true)]
    #[serde(deserialize_with = "text::plain")]
    token: Option<String>,
    /// What to do when another program changes what Belay owns [default: repair]
    #[arg(long, env = "BELAY_DRIFT", ignore_case = true)]
    #[serde(deserialize_with = "text::drift")]
    drift: Option<DriftPolicy>,
    /// The shell command to run when an operator asks for a reboot [default: systemctl reboot]
    #[arg(long, value_name = "COMMAND", env = "BELAY_REBOOT_COMMAND")]
    #[serde(deserialize_with = "text::plain")]
    reboot_command: Option<String>,
    /// Write /run/reboot-required while a change waits for a reboot [default: true]
    #[arg(long, value_name = "BOOL", env = "BELAY_REBOOT_FLAG", num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    #[serde(deserialize_with = "text::boolean")]
    reboot_flag: Option<bool>,
    /// How long each hook in /etc/belay/hooks may run [default: 15m]
    #[arg(long, value_name = "DURATION", env = "BELAY_HOOK_TIMEOUT", value_parser = duration::parse)]
    #[serde(deserialize_with = "text::duration")]
    hook_timeout: Option<Duration>,
    /// Run DHCP on NICs that no document names and no other manager holds
    #[arg(long, value_name = "BOOL", env = "BELAY_BOOTSTRAP_DHCP", num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    #[serde(deserialize_with = "text::boolean")]
    bootstrap_dhcp: Option<bool>,
    /// Without the controller, fall back from a revision's first boot, and run DHCP on unclaimed NICs if the management NIC is gone [default: true]
    #[arg(long, value_name = "BOOL", env = "BELAY_RESCUE", num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    #[serde(deserialize_with = "text::boolean")]
    rescue: Option<bool>,
    /// How long the controller has to be out of reach before that [default: 5m]
    #[arg(long, value_name = "DURATION", env = "BELAY_RESCUE_AFTER", value_parser = duration::parse)]
    #[serde(deserialize_with = "text::duration")]
    rescue_after: Option<Duration>,
    /// How long the boot waits for NICs, leases and volumes [default: 30s]
    #[arg(long, value_name = "DURATION", env = "BELAY_NIC_WAIT", value_parser = duration::parse)]
    #[serde(deserialize_with = "text::duration")]
    nic_wait: Option<Duration>,
    /// Serve Prometheus metrics at http://ADDR/metrics, to anyone who can connect
    #[arg(long, value_name = "ADDR", env = "BELAY_METRICS", value_parser = belay_common::parse_listen)]
    #[serde(deserialize_with = "text::address")]
    metrics: Option<SocketAddr>,
}

impl Run {
    /// What the daemon would have from `BELAY_*` variables alone.
    pub fn from_environment() -> Self {
        let matches = Self::augment_args(Command::new("")).try_get_matches_from([""]);
        matches.and_then(|matches| Self::from_arg_matches(&matches)).unwrap_or_default()
    }

    /// The settings that a command without the daemon obeys too.
    pub fn for_a_command(paths: &Paths) -> driver::Settings {
        Self::from_environment().complete(paths).0.driver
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
            driver: driver::Settings {
                reboot_flag: all.reboot_flag.unwrap_or(true),
                hook_timeout: all.hook_timeout.unwrap_or(HOOK_TIMEOUT),
            },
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
            reboot_flag: self.reboot_flag.or(weaker.reboot_flag),
            hook_timeout: self.hook_timeout.or(weaker.hook_timeout),
            bootstrap_dhcp: self.bootstrap_dhcp.or(weaker.bootstrap_dhcp),
            rescue: self.rescue.or(weaker.rescue),
            rescue_after: self.rescue_after.or(weaker.rescue_after),
            nic_wait: self.nic_wait.or(weaker.nic_wait),
            metrics: self.metrics.or(weaker.metrics),
        }
    }

    /// Reads a single entry, so that a bad one does not take the others with it.
    fn entry(key: &str, text: &str) -> Result<Self, EntryError> {
        Self::deserialize(MapDeserializer::new(iter::once((key, text.trim()))))
    }
}

#[derive(Debug, thiserror::Error)]
enum EntryError {
    #[error("there is no such setting; use {}", .0.join(", "))]
    UnknownKey(Vec<String>),
    #[error("{0}")]
    BadValue(String),
}

impl de::Error for EntryError {
    fn custom<T: fmt::Display>(why: T) -> Self {
        Self::BadValue(why.to_string())
    }

    fn unknown_field(_: &str, known: &'static [&'static str]) -> Self {
        Self::UnknownKey(known.iter().map(ToString::to_string).collect())
    }
}

/// Every value arrives as text, and is spelled as it is after its flag.
mod text {
    use clap::ValueEnum;
    use clap::builder::TypedValueParser;
    use serde::Deserializer;

    use super::*;

    type Parsed<'de, T, D> = Result<Option<T>, <D as Deserializer<'de>>::Error>;

    fn parse<'de, D: Deserializer<'de>, T, E: fmt::Display>(
        from: D,
        parser: impl Fn(&str) -> Result<T, E>,
    ) -> Parsed<'de, T, D> {
        let text = String::deserialize(from)?;
        parser(&text)
            .map(Some)
            .map_err(|why| de::Error::custom(format!("invalid value '{text}': {why}")))
    }

    pub fn plain<'de, D: Deserializer<'de>>(from: D) -> Parsed<'de, String, D> {
        String::deserialize(from).map(Some)
    }

    pub fn list<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
        Ok(String::deserialize(from)?.split_terminator(',').map(Into::into).collect())
    }

    pub fn boolean<'de, D: Deserializer<'de>>(from: D) -> Parsed<'de, bool, D> {
        parse(from, |text| {
            let parsed =
                BoolishValueParser::new().parse_ref(&Command::new(""), None, text.as_ref());
            parsed.map_err(|_| "use true or false")
        })
    }

    pub fn drift<'de, D: Deserializer<'de>>(from: D) -> Parsed<'de, DriftPolicy, D> {
        parse(from, |text| {
            DriftPolicy::from_str(text, true).map_err(|_| "use one of repair, report")
        })
    }

    pub fn duration<'de, D: Deserializer<'de>>(from: D) -> Parsed<'de, Duration, D> {
        parse(from, duration::parse)
    }

    pub fn address<'de, D: Deserializer<'de>>(from: D) -> Parsed<'de, SocketAddr, D> {
        parse(from, belay_common::parse_listen)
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
                .ok_or_else(|| EntryError::BadValue("expected a plain value".into()));
            match value.and_then(|value| Run::entry(&entry.key.text, &value.join(","))) {
                Ok(one) => settings = one.or(settings),
                Err(why) => problems.push(
                    Problem::new(&entry.position, &entry.key.text, why.to_string()).to_string(),
                ),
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
        match kernel_entry(key, value) {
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

fn kernel_entry(key: &str, value: Option<&str>) -> Result<Run, EntryError> {
    // The kernel makes no difference between `-` and `_` in its own parameters.
    let key = key.trim_start_matches("belay.").to_lower_camel_case();
    let value = value.or(SWITCHES.contains(&key.as_str()).then_some("true"));
    match Run::entry(&key, value.unwrap_or_default()) {
        Err(EntryError::UnknownKey(known)) => {
            let spell = |key: &String| format!("belay.{}", key.to_kebab_case());
            Err(EntryError::UnknownKey(known.iter().map(spell).collect()))
        }
        _ if value.is_none() => Err(EntryError::BadValue("it needs a value, after `=`".into())),
        entry => entry,
    }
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
    fn every_setting_reads_the_same_from_each_source() {
        let settings = [
            ("controller", "controller", "https://a:1,b:2"),
            ("token", "token", "0123"),
            ("drift", "drift", "REPORT"),
            ("reboot-command", "rebootCommand", "true"),
            ("reboot-flag", "rebootFlag", "false"),
            ("hook-timeout", "hookTimeout", "1h"),
            ("bootstrap-dhcp", "bootstrapDhcp", "on"),
            ("rescue", "rescue", "0"),
            ("rescue-after", "rescueAfter", "1h30m"),
            ("nic-wait", "nicWait", "250ms"),
            ("metrics", "metrics", ":9743"),
        ];
        let grammar = Run::augment_args(Command::new("")).mut_args(|flag| flag.env(None));
        assert_eq!(grammar.get_arguments().count(), settings.len());
        for (flag, key, value) in settings {
            let matches = grammar.clone().get_matches_from(["", &format!("--{flag}={value}")]);
            let expected = Run::from_arg_matches(&matches).unwrap();
            assert_ne!(expected, Run::default());
            let mut problems = Vec::new();
            let file = from_file("", format!("{key}: {value}").as_bytes(), &mut problems);
            let kernel = from_kernel(&format!("belay.{flag}={value}"), &mut problems);
            assert_eq!((&file, &kernel, problems), (&expected, &expected, Vec::new()));
        }
    }

    #[test]
    fn a_bad_kernel_parameter_is_named_as_the_kernel_spells_it() {
        let mut problems = Vec::new();
        let line = "belay.nicwait=5s belay.token belay.rescue=maybe belay.nic-wait=0s belay.rescue";
        assert_eq!(from_kernel(line, &mut problems), Run { rescue: Some(true), ..Run::default() });
        let expected = ["belay.nic-wait,", "needs a value", "true or false", "more than zero"];
        assert_eq!(problems.len(), expected.len());
        assert!(problems.iter().zip(expected).all(|(it, part)| it.contains(part)), "{problems:?}");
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
