version: 2
updates:
  - package-ecosystem: cargo
    directories: ["/"]
    schedule: { interval: weekly }
    cooldown: { default-days: 7 }
    groups:
      cargo: { patterns: ["*"] }
  - package-ecosystem: github-actions
    directories: ["/"]
    schedule: { interval: weekly }
    cooldown: { default-days: 7 }
    groups:
      github-actions: { patterns: ["*"] }
