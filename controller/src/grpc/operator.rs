//! The calls that operators make.

use belay_protocol::v1::{self, MachineRequest, operator_server};
use tokio::sync::{broadcast, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use super::{Api, claim};
use crate::error::Result;
use crate::pki::Claim;
use crate::service::{Change, Operator, Service};

/// A list holds the service's lock, and memory, for only this many machines at a time.
const LISTED_AT_ONCE: usize = 100;

pub(super) type Answer<T> = Result<Response<T>, Status>;

impl Api {
    /// The only way from a request to its contents.
    pub(super) async fn authorise<R>(&self, request: Request<R>) -> Result<(Operator, R), Status> {
        let claim = claim(&request)?;
        Ok((self.0.run(move |service| service.operator(&claim)).await?, request.into_inner()))
    }

    pub(super) async fn call<R: Send + 'static, T: Send + 'static>(
        &self,
        request: Request<R>,
        work: impl FnOnce(&Service, &Operator, R) -> Result<T> + Send + 'static,
    ) -> Answer<T> {
        let (by, request) = self.authorise(request).await?;
        Ok(Response::new(self.0.run(move |service| work(service, &by, request)).await?))
    }

    async fn edit(
        &self,
        request: Request<v1::EditMachineRequest>,
        change: fn(v1::Edit) -> Change,
    ) -> Answer<v1::ChangeResponse> {
        let (by, request) = self.authorise(request).await?;
        let change = change(request.edit.unwrap_or_default());
        let options = request.options.unwrap_or_default();
        Ok(Response::new(self.0.change(by, request.machine, change, options).await?))
    }
}

#[tonic::async_trait]
impl operator_server::Operator for Api {
    type ListMachinesStream = ReceiverStream<Result<v1::Machine, Status>>;
    type WatchMachineStream = ReceiverStream<Result<v1::Progress, Status>>;

    async fn create_token(
        &self,
        request: Request<v1::CreateTokenRequest>,
    ) -> Answer<v1::CreateTokenResponse> {
        self.call(request, |service, by, request| service.create_token(by, request)).await
    }

    async fn create_web_login(
        &self,
        request: Request<v1::CreateWebLoginRequest>,
    ) -> Answer<v1::CreateWebLoginResponse> {
        let claim = claim(&request)?;
        self.call(request, |service, _, request| service.create_web_login(claim, &request)).await
    }

    async fn list_machines(
        &self,
        request: Request<v1::ListMachinesRequest>,
    ) -> Answer<Self::ListMachinesStream> {
        let ids = self.call(request, |service, _, _| service.machine_ids()).await?.into_inner();
        let (machines, stream) = mpsc::channel(LISTED_AT_ONCE);
        tokio::spawn(list(self.0.clone(), ids, machines));
        Ok(Response::new(ReceiverStream::new(stream)))
    }

    async fn get_machine(&self, request: Request<MachineRequest>) -> Answer<v1::Machine> {
        self.call(request, |service, _, request| service.machine(&request.machine)).await
    }

    async fn watch_machine(
        &self,
        request: Request<v1::WatchMachineRequest>,
    ) -> Answer<Self::WatchMachineStream> {
        let claim = claim(&request)?;
        let subscribed = self.call(request, |service, _, mut request| {
            request.machine = service.machine(&request.machine)?.id;
            Ok((request, service.subscribe()))
        });
        let (request, changed) = subscribed.await?.into_inner();
        let (updates, stream) = mpsc::channel(1);
        let id = request.machine.clone();
        let read = move |service: &Service| service.progress(&request.machine, request.generation);
        tokio::spawn(watch(self.0.clone(), claim, id, read, changed, updates));
        Ok(Response::new(ReceiverStream::new(stream)))
    }

    async fn approve_machine(
        &self,
        request: Request<v1::EditMachineRequest>,
    ) -> Answer<v1::ChangeResponse> {
        self.edit(request, Change::Approve).await
    }

    async fn set_machine(
        &self,
        request: Request<v1::EditMachineRequest>,
    ) -> Answer<v1::ChangeResponse> {
        self.edit(request, Change::Set).await
    }

    async fn apply_machine(
        &self,
        request: Request<v1::ApplyMachineRequest>,
    ) -> Answer<v1::ChangeResponse> {
        let (by, request) = self.authorise(request).await?;
        let (change, options) =
            (Change::Apply(request.documents), request.options.unwrap_or_default());
        Ok(Response::new(self.0.change(by, request.machine, change, options).await?))
    }

    async fn rollback_machine(
        &self,
        request: Request<v1::RollbackMachineRequest>,
    ) -> Answer<v1::ChangeResponse> {
        let (by, request) = self.authorise(request).await?;
        let options = request.options.unwrap_or_default();
        Ok(Response::new(self.0.change(by, request.machine, Change::Rollback, options).await?))
    }

    async fn reject_machine(&self, request: Request<MachineRequest>) -> Answer<v1::Machine> {
        self.call(request, |service, by, request| service.reject(by, &request.machine)).await
    }

    async fn remove_machine(&self, request: Request<MachineRequest>) -> Answer<v1::Machine> {
        self.call(request, |service, by, request| service.remove(by, &request.machine)).await
    }

    async fn render_machine(
        &self,
        request: Request<v1::RenderMachineRequest>,
    ) -> Answer<v1::RenderMachineResponse> {
        self.call(request, |service, by, request| {
            if request.show_secrets {
                by.require_write()?;
            }
            let contract = request.contract.as_deref().map(str::parse).transpose()?;
            let documents = service.render(
                &request.machine,
                contract.unwrap_or_default(),
                request.show_secrets,
            )?;
            Ok(v1::RenderMachineResponse { documents })
        })
        .await
    }

    async fn get_history(&self, request: Request<MachineRequest>) -> Answer<v1::History> {
        self.call(request, |service, _, request| service.history(&request.machine)).await
    }

    async fn reboot_machine(&self, request: Request<MachineRequest>) -> Answer<v1::Machine> {
        let (by, request) = self.authorise(request).await?;
        Ok(Response::new(self.0.reboot(by, request.machine).await?))
    }
}

async fn list(service: Service, ids: Vec<String>, out: mpsc::Sender<Result<v1::Machine, Status>>) {
    for ids in ids.chunks(LISTED_AT_ONCE).map(<[_]>::to_vec) {
        let machines = match service.run(move |service| service.machines(&ids)).await {
            Ok(machines) => machines,
            Err(error) => return drop(out.send(Err(error.into())).await),
        };
        for machine in machines {
            if out.send(Ok(machine)).await.is_err() {
                return;
            }
        }
    }
}

/// Sends what `read` gives, and again each time that `subject` changes.
pub(super) async fn watch<T: Send + 'static>(
    service: Service,
    claim: Claim,
    subject: String,
    read: impl Fn(&Service) -> Result<T> + Clone + Send + 'static,
    mut changed: broadcast::Receiver<String>,
    updates: mpsc::Sender<Result<T, Status>>,
) {
    loop {
        let (claim, read) = (claim.clone(), read.clone());
        let progress = service.run(move |service| {
            service.operator(&claim)?;
            read(service)
        });
        if updates.send(progress.await.map_err(Status::from)).await.is_err() {
            return;
        }
        let next_change = async { while changed.recv().await.is_ok_and(|id| id != subject) {} };
        tokio::select! {
            () = next_change => {}
            () = updates.closed() => return,
        }
    }
}
