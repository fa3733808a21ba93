#!/bin/bash
# One Slurm job that holds a Dask scheduler, a worker for each task, and the study.
# Submit it from the project's folder, with the project's virtual environment active.
#SBATCH --ntasks=8 --cpus-per-task=1 --mem-per-cpu=2G
# Five minutes before the time is up, the study stops training and writes its report.
#SBATCH --time=12:00:00 --signal=B:TERM@300

address="tcp://$(hostname):8786"
dask scheduler --host "$address" --no-dashboard --dashboard-address 127.0.0.1:0 &
scheduler=$!
srun dask worker "$address" --nthreads 1 --no-dashboard --dashboard-address 127.0.0.1:0 &
workers=$!
trap 'kill $workers; wait $workers; kill $scheduler' EXIT
python -c "from distributed import Client
Client('$address', timeout=300).wait_for_workers($SLURM_NTASKS)"

ppo-anneal compare --out results -S "compute.scheduler='$address'" &
study=$!
trap 'kill $study; wait $study' TERM
wait $study
