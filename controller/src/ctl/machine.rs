//! `belayctl machine`.

use belay_protocol::v1::{self, MachineRequest};
use clap::{Args, Subcommand};

use super::change::{self, ChangeFlags, TrialFlags};
use super::client::Client;
use super::edit::EditFlags;
use super::wait::{self, WaitFlags};
use super::{Context, Result, ad_hoc, ask, note, should_ask, show};

#[derive(Subcommand)]
pub enum Command {
    /// List all machines, pending ones first
    List,
    /// Show a machine's spec, status, NICs and disks
    Show(Target),
    /// Accept a machine and configure its network and disks
    Approve(EditArguments),
    /// Change the given fields of a machine. A repeatable flag replaces its list
    Set(EditArguments),
    /// Set a machine's ad hoc layer: patches that override its other documents
    Apply(ad_hoc::Arguments<ChangeFlags>),
    /// Show what `machine apply` would do, as the host itself plans it
    Plan(ad_hoc::Arguments<TrialFlags>),
    /// Send a machine nothing until it is approved. Its network stays as it is
    Reject(Confirmed),
    /// Revoke a host and forget its machine. Its network stays as it is
    Remove(Confirmed),
    /// Print a machine's documents
    Render {
        #[command(flatten)]
        target: Target,
        /// Render for this Talos version, such as 1.11
        #[arg(long, value_name = "VERSION")]
        contract: Option<String>,
        /// Print secrets in the clear
        #[arg(long)]
        show_secrets: bool,
    },
    /// Show what was asked of a machine, by whom, and how it ended
    History(Target),
    /// Return a machine to its previous good revision
    Rollback {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        flags: ChangeFlags,
    },
    /// Reboot a host, which applies the changes that it holds
    Reboot {
        #[command(flatten)]
        confirmed: Confirmed,
        #[command(flatten)]
        wait: WaitFlags,
    },
}

#[derive(Args)]
pub struct Target {
    /// A machine's ID, a unique prefix of it, or its name
    #[arg(value_name = "ID")]
    pub machine: String,
}

impl From<Target> for MachineRequest {
    fn from(Target { machine }: Target) -> Self {
        Self { machine }
    }
}

#[derive(Args)]
pub struct Confirmed {
    #[command(flatten)]
    target: Target,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

impl Confirmed {
    /// Asks by the machine's own name, and then acts on that very machine.
    async fn request(self, client: &mut Client, verb: &str) -> Result<MachineRequest> {
        if !should_ask(self.yes) {
            return Ok(self.target.into());
        }
        let machine = client.get_machine(MachineRequest::from(self.target)).await?.into_inner();
        ask(&format!("{verb} {}?", show::title(&machine)))?;
        Ok(MachineRequest { machine: machine.id })
    }
}

#[derive(Args)]
pub struct EditArguments {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    edit: EditFlags,
    #[command(flatten)]
    flags: ChangeFlags,
}

pub async fn run(context: &Context, command: Command) -> Result<()> {
    let mut client = context.connect().await?;
    let done = |machine: v1::Machine, what: &str| {
        context.print(&machine, || format!("{} {what}", show::title(&machine)))
    };
    match command {
        Command::List => list(context, client).await,
        Command::Show(target) => {
            let machine = client.get_machine(MachineRequest::from(target)).await?.into_inner();
            context.print(&machine, || show::machine(&machine))
        }
        Command::Approve(arguments) => edit(context, client, arguments, true).await,
        Command::Set(arguments) => edit(context, client, arguments, false).await,
        Command::Apply(arguments) => ad_hoc::apply(context, client, arguments).await,
        Command::Plan(arguments) => ad_hoc::plan(context, client, arguments).await,
        Command::Reject(confirmed) => {
            let request = confirmed.request(&mut client, "Reject").await?;
            done(client.reject_machine(request).await?.into_inner(), "is rejected.")
        }
        Command::Remove(confirmed) => {
            let request = confirmed.request(&mut client, "Revoke and forget").await?;
            let removed = client.remove_machine(request).await?.into_inner();
            done(removed, "is removed. Its network stays as it is.")
        }
        Command::Render { target: Target { machine }, contract, show_secrets } => {
            let request = v1::RenderMachineRequest { machine, contract, show_secrets };
            let rendered = client.render_machine(request).await?.into_inner();
            render(context, rendered)
        }
        Command::History(target) => {
            let history = client.get_history(MachineRequest::from(target)).await?.into_inner();
            context.print(&history.entries, || show::history(&history.entries))
        }
        Command::Rollback { target, flags } => {
            change::run(context, target, flags, async |machine, options| {
                let request = v1::RollbackMachineRequest { machine, options: Some(options) };
                client.rollback_machine(request).await
            })
            .await
        }
        Command::Reboot { confirmed, wait } => {
            let request = confirmed.request(&mut client, "Reboot").await?;
            let before = client.reboot_machine(request).await?.into_inner();
            match wait.no_wait {
                true => done(before, "is rebooting."),
                false => wait::for_reboot(context, before, &wait).await,
            }
        }
    }
}

async fn list(context: &Context, mut client: Client) -> Result<()> {
    let mut stream = client.list_machines(v1::ListMachinesRequest {}).await?.into_inner();
    let mut machines = Vec::new();
    while let Some(machine) = stream.message().await? {
        machines.push(machine);
    }
    context.print(&machines, || show::machines(&machines))
}

async fn edit(
    context: &Context,
    mut client: Client,
    arguments: EditArguments,
    approve: bool,
) -> Result<()> {
    let edit = v1::Edit::from(arguments.edit);
    change::run(context, arguments.target, arguments.flags, async |machine, options| {
        let request =
            v1::EditMachineRequest { machine, edit: Some(edit.clone()), options: Some(options) };
        if approve {
            client.approve_machine(request).await
        } else {
            client.set_machine(request).await
        }
    })
    .await
}

/// The documents are YAML already, so only JSON wraps them.
pub fn render(context: &Context, rendered: v1::RenderMachineResponse) -> Result<()> {
    use belay_protocol::output::Format;

    if rendered.documents.is_empty() {
        note("There are no documents.");
    }
    let output = if context.output == Format::Json { Format::Json } else { Format::Table };
    Context { config: None, controller: None, output }
        .print(&rendered, || rendered.documents.clone())
}
