use std::time::Instant;

use anyhow::{Result, ensure};
use coolmesh_control::planner::{Host, Resources, Scale, Source, Spec, plan};

use crate::report::{Check, Target};

const HOSTS: u64 = 1000;
const REPLICAS: u32 = 10_000;
const REGIONS: u64 = 5;

pub fn run() -> Result<Vec<Check>> {
    let host = |number: u64| {
        let resources = Resources {
            architecture: "amd64".into(),
            free_memory_bytes: rand::random_range(1..=16) << 30,
            free_cpu_millis: rand::random_range(1000..=8000),
            usage: rand::random_range(0..1000),
        };
        let host = Host::new(
            format!("host-{number}").parse()?,
            format!("region-{}", number % REGIONS).parse()?,
            250,
        );
        Ok(Host { resources: Some(resources), ..host })
    };
    let hosts = (0..HOSTS).map(host).collect::<Result<Vec<_>>>()?;
    let mut spec = Spec::new(Source::Image("web".parse()?)).with_scale(&Scale::Anywhere(REPLICAS));
    (spec.limits.memory.0, spec.limits.cpus.0) = (256 << 20, 100);

    let start = Instant::now();
    let planned = plan(&hosts, &spec);
    let took = start.elapsed().as_secs_f64() * 1000.0;
    ensure!(planned.misfit.is_none() && planned.replicas.len() == REPLICAS as usize, "not all were placed");
    Ok(vec![Check::at_most("Planning 10,000 replicas on 1,000 hosts", took, "ms", Target::Fixed(1000.0))])
}
