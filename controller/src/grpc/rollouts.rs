//! The calls that operators make about rollouts.

use belay_protocol::v1::{self, rollouts_server};
use tokio::sync::mpsc;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Status, Streaming};

use super::operator::{Answer, watch};
use super::{Api, claim};
use crate::service::ROLLOUT_CHANGED;

#[tonic::async_trait]
impl rollouts_server::Rollouts for Api {
    type ListBasesStream = BoxStream<v1::Base>;
    type WatchRolloutStream = ReceiverStream<Result<v1::Rollout, Status>>;

    async fn list_bases(
        &self,
        request: Request<v1::ListBasesRequest>,
    ) -> Answer<Self::ListBasesStream> {
        let ids = self.call(request, |service, _, _| service.machine_ids()).await?.into_inner();
        let service = self.0.clone();
        let bases = tokio_stream::iter(ids).then(move |id| {
            let service = service.clone();
            async move { Ok(service.run(move |service| service.base(&id)).await?) }
        });
        Ok(Response::new(Box::pin(bases.filter_map(Result::transpose))))
    }

    async fn plan_layer(&self, request: Request<v1::PlanLayerRequest>) -> Answer<v1::Preview> {
        let (by, request) = self.authorise(request).await?;
        Ok(Response::new(self.0.plan_layer(by, request).await?))
    }

    async fn start_rollout(
        &self,
        request: Request<Streaming<v1::StartRolloutRequest>>,
    ) -> Answer<v1::Rollout> {
        let (by, mut stream) = self.authorise(request).await?;
        let (mut settings, mut hosts) = (None, Vec::new());
        while let Some(part) = stream.message().await? {
            hosts.extend(part.host);
            settings = settings.or(part.settings);
        }
        let settings =
            settings.ok_or_else(|| Status::invalid_argument("the stream has no settings"))?;
        Ok(Response::new(
            self.0.run(move |service| service.start_rollout(&by, settings, hosts)).await?,
        ))
    }

    async fn watch_rollout(
        &self,
        request: Request<v1::RolloutRequest>,
    ) -> Answer<Self::WatchRolloutStream> {
        let claim = claim(&request)?;
        let subscribed = self.call(request, |service, _, request| {
            Ok((service.subscribe(), service.rollout(request.id)?.id))
        });
        let (changed, id) = subscribed.await?.into_inner();
        let (updates, stream) = mpsc::channel(1);
        let read = move |service: &crate::service::Service| service.rollout(Some(id));
        tokio::spawn(watch(self.0.clone(), claim, ROLLOUT_CHANGED.into(), read, changed, updates));
        Ok(Response::new(ReceiverStream::new(stream)))
    }

    async fn abort_rollout(&self, request: Request<v1::RolloutRequest>) -> Answer<v1::Rollout> {
        self.call(request, |service, by, request| service.abort_rollout(by, request.id)).await
    }
}
