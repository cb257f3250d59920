//! Against a stand-in. The end-to-end tests have the real API server.

mod owners;
mod pods;
mod watches;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

use crate::grid::tests::server::{Reply, Request, Server, reply};
use crate::sources::test_books::{TestBooks, at};

const TOKEN: &str = "hunter2";

/// It runs in the namespace `physics` from `minute`, with half a core.
fn pod(uid: &str, minute: i64) -> Value {
    json!({
        "metadata": {"uid": uid, "name": uid, "namespace": "physics", "creationTimestamp": at(minute)},
        "spec": {"nodeName": "node1", "containers": [{"name": "main", "resources": {"limits": {"cpu": "500m"}}}]},
        "status": {"phase": "Running", "startTime": at(minute), "qosClass": "Burstable"},
    })
}

fn finished(mut pod: Value, minute: i64) -> Value {
    let state = json!({"terminated": {"exitCode": 0, "finishedAt": at(minute)}});
    pod["status"]["containerStatuses"] = json!([{"name": "main", "state": state}]);
    pod["status"]["phase"] = "Succeeded".into();
    pod
}

/// The namespace `physics`, as it was made at `minute`.
fn namespace(uid: &str, minute: i64) -> Value {
    json!({"metadata": {"name": "physics", "uid": uid, "creationTimestamp": at(minute)}})
}

struct StandIn {
    server: Server,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    pods: BTreeMap<String, Value>,
    /// The event at each index has the version after it.
    events: Vec<String>,
    /// The first version that can be watched from.
    oldest: usize,
    /// How many bytes of a watch get through.
    cut_at: Option<usize>,
    bindings: Vec<Value>,
    namespaces: Vec<Value>,
    hides_namespaces: bool,
}

impl StandIn {
    fn start() -> Self {
        let state = Arc::new(Mutex::new(State {
            namespaces: vec![namespace("first", -60)],
            ..State::default()
        }));
        let shared = state.clone();
        Self { server: Server::start(move |request| shared.lock().unwrap().answer(request)), state }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn books(&self) -> TestBooks {
        let extra = json!({"kubeconfig_file": "kubeconfig", "ns_users_list_file": "users.yaml"});
        let books = TestBooks::new(json!({"manager": "k8s", "extra_config": extra}));
        books.write("kubeconfig", &self.kubeconfig(&format!("token: {TOKEN}")));
        books.write("users.yaml", "");
        books
    }

    fn kubeconfig(&self, user: &str) -> String {
        format!(
            "apiVersion: v1\npreferences: {{}}\ncurrent-context: ours\n\
             clusters: [{{name: lab, cluster: {{server: '{}'}}}}]\n\
             contexts: [{{name: other, context: {{cluster: none}}}}, {{name: ours, context: {{cluster: lab, user: me}}}}]\n\
             users: [{{name: me, user: {{{user}}}}}]\n",
            self.server.url
        )
    }

    fn put(&self, pod: Value) {
        self.state().tell("MODIFIED", pod);
    }

    fn delete(&self, pod: Value) {
        self.state().tell("DELETED", pod);
    }

    fn forget_history(&self) {
        let mut state = self.state();
        state.oldest = state.events.len();
    }
}

impl State {
    fn tell(&mut self, kind: &str, mut pod: Value) {
        pod["metadata"]["resourceVersion"] = (self.events.len() + 1).to_string().into();
        self.events.push(format!("{}\n", json!({"type": kind, "object": pod})));
        let uid = pod["metadata"]["uid"].as_str().unwrap_or_default().to_owned();
        match kind {
            "MODIFIED" => self.pods.insert(uid, pod),
            _ => self.pods.remove(&uid),
        };
    }

    fn answer(&mut self, request: &Request) -> Reply {
        if request.get("authorization") != format!("Bearer {TOKEN}") {
            return reply(401, json!({"message": "Unauthorized"}));
        }
        if let Ok(version) = request.get("resourceVersion").parse::<usize>() {
            if version < self.oldest {
                return reply(
                    200,
                    format!("{}\n", json!({"type": "ERROR", "object": {"code": 410}})),
                );
            }
            let mut events = self.events.get(version..).unwrap_or_default().concat();
            events.truncate(self.cut_at.unwrap_or(usize::MAX));
            return reply(200, events);
        }
        let all: Vec<&Value> = match request.path.rsplit('/').next() {
            Some("pods") => self.pods.values().collect(),
            Some("rolebindings") => self.bindings.iter().collect(),
            _ if self.hides_namespaces => return reply(403, json!({"message": "forbidden"})),
            _ => self.namespaces.iter().collect(),
        };
        if let Some(name) = request.get("fieldSelector").strip_prefix("metadata.name=") {
            let named = all.into_iter().filter(|object| object["metadata"]["name"] == name);
            return reply(200, json!({"items": Vec::from_iter(named)}));
        }
        let start: usize = request.get("continue").parse().unwrap_or(0);
        let end = all.len().min(start + request.get("limit").parse::<usize>().unwrap());
        let mut metadata = json!({"resourceVersion": self.events.len().to_string()});
        if end < all.len() {
            metadata["continue"] = end.to_string().into();
            metadata["remainingItemCount"] = (all.len() - end).into();
        }
        reply(200, json!({"metadata": metadata, "items": all[start..end]}))
    }
}
