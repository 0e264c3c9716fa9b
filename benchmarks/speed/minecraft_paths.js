// Baseline: plans a path with mineflayer-pathfinder for each request. See minecraft.py.
const { lines, config, report } = require('../../playgym/devices/minecraft/sidecar/parent')
const { createBot } = require('mineflayer')
const { goals, Movements, pathfinder } = require('mineflayer-pathfinder')
const { Vec3 } = require('vec3')

config.then(({ port }) => {
  const bot = createBot({ host: '127.0.0.1', port, username: 'baseline', version: '1.20.1' })
  bot.loadPlugin(pathfinder)
  bot.once('spawn', () => {
    // Only the movements that playgym supports, since each additional kind slows the search.
    const moves = Object.assign(new Movements(bot), {
      canDig: false, allowParkour: false, allow1by1towers: false, scafoldingBlocks: [], allowEntityDetection: false, infiniteLiquidDropdownDistance: false
    })
    lines.on('line', line => {
      const { start, goal } = JSON.parse(line)
      if (!start) return report({ chunks: bot.world.getColumns().length })
      const startMs = performance.now()
      const limits = { optimizePath: false, timeout: 3000, tickTimeout: 3000 }
      const { result } = bot.pathfinder.getPathFromTo(moves, new Vec3(...start), new goals.GoalBlock(...goal), limits).next().value
      report({ ms: performance.now() - startMs, solved: result.status === 'success', cells: [start, ...result.path.map(({ x, y, z }) => [x, y, z])] })
    })
    report({ ready: true })
  })
})
