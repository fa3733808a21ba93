# The atlas: docs/atlas.md has the method and the result. `make atlas` runs or resumes it.
# Everything here was fixed before any of these seeds was trained.
seeds: [4000, 4001, 4002, 4003, 4004, 4005, 4006, 4007, 4008, 4009,
        4010, 4011, 4012, 4013, 4014, 4015, 4016, 4017, 4018, 4019]

ablation:
  metric: return_auc
  alpha: 0.00416  # 0.05 over the 12 studies; each shares its part among its tasks
  studies:
    # Does the best schedule beat the best constant?
    policy_lr_best:
      base: &base {evaluate: {episodes: 10}}
      tasks: &six_tasks
        cartpole: &cartpole {preset: cartpole}
        pendulum: &pendulum {preset: pendulum}
        acrobot: &acrobot {preset: acrobot, ppo: {total_steps: 102400}}
        mountain_car: &mountain_car {preset: mountain_car, ppo: {total_steps: 102400}}
        slots: {preset: slots, ppo: {total_steps: 102400}}
        lunar_lander: {preset: lunar_lander, ppo: {total_steps: 102400}}
      margin: &six_margins
        {cartpole: 10, pendulum: 20, acrobot: 8, mountain_car: 2, slots: 0.5, lunar_lander: 8}
      search: {ranges: {policy_lr: [1.0e-4, 3.0e-2]}, budget: 64}
    entropy_coef_best:
      base: *base
      tasks: *six_tasks
      margin: *six_margins
      search: {ranges: {entropy_coef: [1.0e-4, 0.3]}, budget: 64}
    clip_range_best:
      base: *base
      tasks: &four_tasks
        {cartpole: *cartpole, pendulum: *pendulum, acrobot: *acrobot, mountain_car: *mountain_car}
      margin: &four_margins {cartpole: 10, pendulum: 20, acrobot: 8, mountain_car: 2}
      search: {ranges: {clip_range: [0.02, 0.8]}, budget: 64}
    value_clip_best:
      base: *base
      tasks: &clipped_tasks  # each at the value clip that `init --env` chooses
        cartpole: {preset: cartpole, ppo: {value_clip: 10}}
        pendulum: {preset: pendulum, ppo: {value_clip: 200}}
        acrobot: {preset: acrobot, ppo: {total_steps: 102400, value_clip: 30}}
        mountain_car: {preset: mountain_car, ppo: {total_steps: 102400, value_clip: 20}}
      margin: *four_margins
      search: {ranges: {value_clip: [0.01, 1000]}, budget: 64}
    value_coef_best:
      base: &shared_trunk {evaluate: {episodes: 10}, network: {shared: true}}
      tasks: *four_tasks
      margin: *four_margins
      search: {ranges: {value_coef: [0.001, 10]}, budget: 64}
    adaptive_lr_best:
      base: *base
      tasks: *four_tasks
      margin: *four_margins
      search: {ranges: {policy_lr: [1.0e-4, 3.0e-2], policy_lr_target_kl: [1.0e-3, 0.1]}, budget: 64}

    # Does the usual schedule beat the usual constant, which is the preset's start?
    policy_lr_usual:
      base: *base
      tasks: *six_tasks
      margin: *six_margins
      arms: {constant: {}, usual: {schedule: {policy_lr_final: 0.0}}}
    entropy_coef_usual:
      base: *base
      tasks: *six_tasks
      margin: *six_margins
      arms: {constant: {}, usual: {schedule: {entropy_coef_final: 0.0}}}
    clip_range_usual:
      base: *base
      tasks: *four_tasks
      margin: *four_margins
      arms: {constant: {}, usual: {schedule: {clip_range_final: 0.0}}}
    value_clip_usual:
      base: *base
      tasks: *clipped_tasks
      margin: *four_margins
      arms:
        constant: {}
        usual: {schedule: {value_clip_final: {times: 0.02}, value_clip_shape: linear}}
    value_coef_usual:
      base: *shared_trunk
      tasks: *four_tasks
      margin: *four_margins
      arms: {constant: {}, usual: {schedule: {value_coef_final: {times: 0.02}}}}
    adaptive_lr_usual:
      base: *base
      tasks: *four_tasks
      margin: *four_margins
      arms: {constant: {}, usual: {schedule: {policy_lr_target_kl: 0.01}}}

tracking: {experiment: atlas}
