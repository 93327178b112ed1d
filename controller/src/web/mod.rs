//! The web page. Like `grpc`, it holds no rules: it carries requests to the service.
//!
//! `listen` accepts connections and `gate` lets only signed-in browsers through. `fleet`, `host`,
//! `edit`, `actions` and `rollout` are the pages, each over its file in `templates/`.

mod actions;
mod assets;
mod certificates;
mod diagram;
mod edit;
mod fleet;
mod form;
mod gate;
mod hardware;
mod host;
mod listen;
mod page;
mod rollout;
mod show;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use axum::Router;
use axum::middleware::{from_fn_with_state, map_response};
use axum::routing::{get, post};
use tokio::sync::Mutex;

pub use self::listen::{Settings, start};
pub use self::page::Text;
use crate::error::Error;
use crate::service::Service;

#[derive(Clone)]
struct App {
    service: Service,
    cookie: gate::Cookie,
    /// Held while a form is checked against its machine and stored, so that a double click sends one change.
    sending: Arc<Mutex<()>>,
}

fn router(service: Service, https: bool) -> Router {
    let app = App { cookie: gate::Cookie::new(&service, https), service, sending: Arc::default() };
    Router::new()
        .route("/", get(fleet::show))
        .route("/hosts/{id}", get(host::show))
        .route("/hosts/{id}/edit", get(edit::open).post(edit::submit))
        .route("/hosts/{id}/{action}", get(actions::ask).post(actions::carry_out))
        .route("/rollout", get(rollout::show).post(rollout::abort))
        .route("/logout", post(gate::sign_out))
        .fallback(async || no_such_page())
        .layer(from_fn_with_state(app.clone(), gate::admit))
        // Only what follows is open to anyone.
        .route("/login/{link}", get(gate::sign_in).head(async || ()))
        .route("/assets/{name}", get(assets::serve))
        .layer(map_response(gate::harden))
        .with_state(app)
}

fn no_such_page() -> Error {
    Error::NotFound("there is no such page".into())
}
