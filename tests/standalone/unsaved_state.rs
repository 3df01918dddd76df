//! Real Terraform, with a backend that refuses to take its state.
#![cfg(test)]

use std::sync::{Arc, Mutex};
use std::{fs, time::Duration};

use axum::{Router, http::StatusCode, routing::get};
use cellfence_engine::terraform::{Engine, Error, Terraform};
use cellfence_engine::workdir::Workdir;
use cellfence_formats::config::Root;

/// Returns the apply's error, and the state that the backend has afterwards.
async fn apply_with_refused_writes(refusals: usize) -> (Error, String) {
    let backend = Arc::new(Mutex::new((refusals, String::new())));
    let (reader, writer) = (backend.clone(), backend.clone());
    let write = move |state: String| async move {
        let mut backend = writer.lock().unwrap();
        if backend.0 > 0 {
            backend.0 -= 1;
            return StatusCode::TOO_MANY_REQUESTS;
        }
        backend.1 = state;
        StatusCode::OK
    };
    let routes = Router::new().route("/", get(move || async move { reader.lock().unwrap().1.clone() }).post(write));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, routes).into_future());

    let (checkout, disk) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let source = format!(
        "terraform {{\n backend \"http\" {{\n address = \"http://{address}/\"\n retry_max = 0\n }}\n}}\n\
         resource \"terraform_data\" \"made\" {{}}"
    );
    fs::write(checkout.path().join("main.tf"), source).unwrap();
    let engine = Engine { program: "terraform".into(), deadline: Duration::from_secs(120), tuning: &[] };
    let workdir = Workdir::claim(disk.path()).unwrap();
    let terraform = Terraform::new(engine, &workdir, checkout.path(), Root::plain(".", "default")).unwrap();
    let (plan, variables) = (disk.path().join("plan"), Vec::new());
    terraform.init(None, &variables).await.unwrap();
    terraform.plan_changes(&[], &plan, &variables).await.unwrap();

    let error = terraform.apply_keeping_state(&plan, &variables).await.unwrap_err();

    assert!(!checkout.path().join("errored.tfstate").exists());
    (error, backend.lock().unwrap().1.clone())
}

#[tokio::test]
async fn a_state_that_the_backend_refused_is_pushed_afterwards() {
    let (error, state) = apply_with_refused_writes(2).await;
    assert!(error.has_ended_by_itself() && state.contains(r#""name": "made""#), "{error}\n{state}");
}

#[tokio::test]
async fn an_apply_whose_state_is_lost_does_not_count_as_ended() {
    let (error, state) = apply_with_refused_writes(usize::MAX).await;
    assert!(matches!(error, Error::StateLost(_)) && !error.has_ended_by_itself() && state.is_empty(), "{error}");
}
