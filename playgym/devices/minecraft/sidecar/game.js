// State shared by all ops: the bot, its tick counter, registry names and reach.
const { EventEmitter, once } = require('events')
const { Vec3 } = require('vec3')

const REACH = 4.5
const TICK_MS = 50

class OpError extends Error {
  constructor (reason, message) {
    super(message)
    this.reason = reason
  }
}

const qualifyName = name => String(name).includes(':') ? name : `minecraft:${name}`

function validateInteger (name, value, low, high) {
  if (Number.isInteger(value) && value >= low && value <= high) return value
  throw new OpError('bad-request', `${name} must be an integer from ${low} to ${high}, got ${JSON.stringify(value)}.`)
}

function parsePoint ({ x, y, z }) {
  if ([x, y, z].every(Number.isFinite)) return new Vec3(x, y, z)
  throw new OpError('bad-request', `x, y and z must be finite numbers, got ${JSON.stringify([x, y, z])}.`)
}

class Game extends EventEmitter {
  tick = 0
  lines = []
  keys = new Set()

  constructor (bot, names) {
    super().setMaxListeners(0)
    this.bot = bot
    this.names = { blocks: {}, items: {}, entities: {}, ...names }
    // mineflayer treats an unknown block as air, and would fall through it.
    const { blocksByStateId, blocksByName: { stone } } = bot.registry
    const createUnknownBlock = id => ({ ...stone, name: `unknown:state_${id}`, minStateId: id, maxStateId: id, harvestTools: undefined })
    Object.setPrototypeOf(blocksByStateId, new Proxy({}, {
      get: (_, key) => /^\d+$/.test(String(key)) ? createUnknownBlock(Number(key)) : undefined
    }))
    // Physics stops while the player is dead or its chunk is unloaded, but ticks must continue.
    let fallbackTimer
    const advance = nextMs => {
      clearTimeout(fallbackTimer)
      fallbackTimer = setTimeout(advance, nextMs, TICK_MS)
      this.tick++
      this.emit('tick')
    }
    advance(TICK_MS)
    bot.on('physicsTick', () => advance(5 * TICK_MS))
    bot.on('message', (message, position) => {
      if (position === 'game_info') return
      this.lines.push({ seq: (this.lines.at(-1)?.seq ?? 0) + 1, text: message.toString() })
      if (this.lines.length > 1000) this.lines.shift()
    })
  }

  async waitUntil (condition, ticks) {
    for (const end = this.tick + ticks; !condition() && this.tick < end;) await once(this, 'tick')
    return condition()
  }

  waitTicks (count) { return this.waitUntil(() => false, count) }

  getBlockName (state) { return this.names.blocks[state] ?? qualifyName(this.bot.registry.blocksByStateId[state].name) }

  getItemName (id) { return this.names.items[id] ?? qualifyName(this.bot.registry.items[id]?.name ?? `unknown:item_${id}`) }

  get eye () { return this.bot.entity.position.offset(0, this.bot.entity.eyeHeight, 0) }

  getBlock (request) {
    const block = this.bot.blockAt(parsePoint(request).floored())
    if (!block) throw new OpError('not-loaded', `The chunk at ${parsePoint(request)} is not loaded. Move closer.`)
    return block
  }

  getReachableBlock (request) {
    const block = this.getBlock(request)
    const nearest = this.eye.max(block.position).min(block.position.offset(1, 1, 1))
    if (nearest.distanceTo(this.eye) > REACH) throw new OpError('too-far', `${block.position} is out of reach. Move closer.`)
    return block
  }
}

const AIR = /^(cave_|void_)?air$/
const FLUID = /^(water|lava|bubble_column)$/
const REPLACEABLE = /^((tall_)?(sea)?grass|(large_)?fern|dead_bush|vine|snow|(soul_)?fire|glow_lichen|\w+(?<!mangrove)_roots)$/
const isAir = block => AIR.test(block.name)
const isEmpty = block => isAir(block) || FLUID.test(block.name)
const isReplaceable = block => isEmpty(block) || REPLACEABLE.test(block.name)

module.exports = { Game, REACH, OpError, isAir, isEmpty, isReplaceable, parsePoint, qualifyName, validateInteger }
