"""The names by which distributed launchers tell a process its rank.

`heapgraph run` loads this into a job, so it imports nothing, and is no `Library` table.
"""

SCHEDULER_RANKS = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID")
RANK_VARIABLES = ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_STEP_ID", *SCHEDULER_RANKS)
# srun and mpirun may start one of these modules on each node, which is no rank, but starts ranks.
LAUNCHERS = ("torch.distributed.run", "accelerate.commands.launch", "deepspeed.launcher.launch")
# The module and attributes under which Lightning keeps the rank, which it does not export.
LIGHTNING_RANK = ("lightning_utilities.core.rank_zero", "rank_zero_only", "rank")
