"""DT, TT and the critic: each a learner with a loss, and a policy."""
