//! How long each step of a deployment took, and how its release differs from the one before.

use std::collections::{BTreeMap, BTreeSet};

use axum::Json;
use coolmesh_schema::primitives::EnvVar;
use serde_json::{Map, Value, json};

use crate::{
    api::{
        configuration,
        fields::Fields,
        gate::Call,
        types::{Report, State, Step},
    },
    clock::Timestamp,
    error::Result,
    model::{About, ReleaseEnv, Settings},
    store::Deployment,
};

pub async fn show(call: Call, _: Fields) -> Result<Json<Report>> {
    let mut rows = call.read().await?;
    let deployment = rows.deployment(&call.id("deployment", "Deployment")?).await?;
    let end = deployment.finished_at.unwrap_or_else(Timestamp::now);
    let steps = steps(deployment.created_at, &rows.transitions(&deployment).await?, end);
    let Some(before) = rows.served_before(&deployment).await? else {
        return Ok(Json(Report { steps, previous_release: None, changes: BTreeMap::new() }));
    };
    let mut changes: BTreeMap<_, _> = About::installation()
        .changed(&describe(&before), &describe(&deployment))
        .changes
        .into_iter()
        .collect();
    if deployment.artifact.digest.is_none() {
        // These are not known until the image has been pulled or built.
        changes.retain(|field, _| field != "digest" && field != "commit");
    }
    let old = rows.release_env(&before.release_uuid).await?;
    changes.extend(secret_changes(&old, &rows.release_env(&deployment.release_uuid).await?));
    Ok(Json(Report { steps, previous_release: Some(before.number), changes }))
}

fn steps(queued: Timestamp, transitions: &[(State, Timestamp)], end: Timestamp) -> Vec<Step> {
    let since = |from: Timestamp, to: Timestamp| u64::try_from(to.0 - from.0).unwrap_or(0);
    let mut starts = [&[(State::Pending, queued)], transitions].concat();
    starts.dedup_by_key(|(state, _)| *state);
    starts.retain(|(state, _)| !state.is_final());
    let ends = starts.iter().skip(1).map(|(_, at)| *at).chain([end]);
    let step = |(&(state, start), end)| Step {
        state,
        start_ms: since(queued, start),
        duration_ms: since(start, end),
    };
    starts.iter().zip(ends).map(step).collect()
}

/// Under the names that save each field.
fn describe(Deployment { spec, artifact, .. }: &Deployment) -> Map<String, Value> {
    let mut fields = configuration::comparable(spec, &Settings::default());
    fields.extend([("digest".into(), json!(artifact.digest)), ("commit".into(), json!(artifact.commit_id))]);
    fields
}

/// It says which have changed, and never to what.
fn secret_changes(old: &ReleaseEnv, new: &ReleaseEnv) -> Vec<(String, Value)> {
    /// At run time, and in the build.
    fn values(env: &ReleaseEnv) -> BTreeMap<&str, [Option<&EnvVar>; 2]> {
        let mut all = BTreeMap::<_, [_; 2]>::new();
        for (stage, pairs) in [&env.variables, &env.for_build].into_iter().enumerate() {
            pairs.iter().for_each(|pair| all.entry(pair.key()).or_default()[stage] = Some(pair));
        }
        all
    }
    let (before, after) = (values(old), values(new));
    let keys: BTreeSet<_> = before.keys().chain(after.keys()).collect();
    let variables = keys.into_iter().filter_map(|key| {
        let what = match (before.get(key), after.get(key)) {
            (None, _) => "added",
            (_, None) => "removed",
            (old, new) => (old != new).then_some("changed")?,
        };
        Some((format!("env.{key}"), what.into()))
    });
    variables
        .chain((old.container != new.container).then(|| ("container".into(), "changed".into())))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_that_is_left_to_the_build_alone_has_changed() {
        let pairs = vec![EnvVar::new("A", "1").unwrap()];
        let build = ReleaseEnv { for_build: pairs.clone(), ..ReleaseEnv::default() };
        let both = ReleaseEnv { variables: pairs, ..build.clone() };
        assert_eq!(secret_changes(&both, &build), [("env.A".into(), "changed".into())]);
    }

    #[test]
    fn each_step_lasts_until_the_next_begins() {
        let transitions =
            [(State::Pending, 101), (State::Pulling, 110), (State::Cutover, 150), (State::Running, 170)];
        let steps =
            steps(Timestamp(100), &transitions.map(|(state, at)| (state, Timestamp(at))), Timestamp(170));
        assert_eq!(
            Vec::from_iter(steps.iter().map(|it| (it.state, it.start_ms, it.duration_ms))),
            [(State::Pending, 0, 10), (State::Pulling, 10, 40), (State::Cutover, 50, 20)]
        );
    }
}
