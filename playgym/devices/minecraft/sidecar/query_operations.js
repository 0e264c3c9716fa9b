// Read-only ops.
const { OpError, isAir, isReplaceable, qualifyName, validateInteger } = require('./game')

const MAX_CELLS = 262144
const toDegrees = radians => radians * 180 / Math.PI

// Split a coordinate range at multiples of 16 into [chunk or section index, start, end].
function splitBySection (low, size) {
  const ranges = []
  for (let start = low; start < low + size; start = (start | 15) + 1) ranges.push([start >> 4, start, Math.min((start | 15) + 1, low + size)])
  return ranges
}

module.exports = game => {
  const { bot } = game

  // The window puts the hotbar last; the protocol puts it first.
  const getSlots = () => bot.inventory.items()
    .map(({ slot, type, count }) => ({ slot: slot % 36, item: game.getItemName(type), count, hotbar: slot >= 36 }))
    .sort((a, b) => a.slot - b.slot)

  function describeEntity (entity) {
    const kind = entity.type === 'player' ? 'player' : entity.name === 'item' ? 'item' : 'mob'
    const stack = kind === 'item' && entity.metadata.find(value => value?.itemId !== undefined)
    return {
      id: entity.id,
      kind,
      name: game.names.entities[entity.entityType] ?? qualifyName(entity.name),
      username: entity.username ?? null,
      item: stack ? game.getItemName(stack.itemId) : null,
      count: stack ? stack.itemCount : null,
      distance: entity.position.distanceTo(bot.entity.position),
      position: entity.position
    }
  }

  const getEntities = (radius, kind) => Object.values(bot.entities)
    .filter(entity => entity !== bot.entity && entity.name) // one without a name never spawned
    .map(describeEntity)
    .filter(entity => entity.distance <= radius && (!kind || entity.kind === kind))
    .sort((a, b) => a.distance - b.distance)

  const getLinesAfter = since => game.lines.filter(line => line.seq > since)

  function voxels ({ origin, size }) {
    const [x0, y0, z0] = [0, 1, 2].map(axis => validateInteger('origin', origin?.[axis], -3e7, 3e7))
    const [sx, sy, sz] = [0, 1, 2].map(axis => validateInteger('size', size?.[axis], 1, MAX_CELLS))
    if (sx * sy * sz > MAX_CELLS) throw new OpError('bad-request', `size must span at most ${MAX_CELLS} cells, got ${size}.`)
    const data = new Uint16Array(sx * sy * sz)
    const indices = new Map()
    const getPaletteIndex = state => indices.get(state) ?? indices.set(state, indices.size + 1).size
    // Read one chunk section at a time: per-block world lookups are ten times slower.
    for (const [cx, fromX, toX] of splitBySection(x0, sx)) {
      for (const [cz, fromZ, toZ] of splitBySection(z0, sz)) {
        const column = bot.world.getColumn(cx, cz)
        for (const [cy, fromY, toY] of column ? splitBySection(y0, sy) : []) {
          const section = column.sections[cy - (column.minY >> 4)]?.data ?? { value: 0 }
          let state = section.value ?? -1
          let index = state < 0 ? 0 : getPaletteIndex(state)
          const isMixed = state < 0
          for (let x = fromX; x < toX; x++) {
            for (let y = fromY; y < toY; y++) {
              const row = ((x - x0) * sy + y - y0) * sz - z0
              for (let z = fromZ; z < toZ; z++) {
                const next = isMixed ? section.get((y & 15) << 8 | (z & 15) << 4 | x & 15) : state
                if (next !== state) index = getPaletteIndex(state = next)
                data[row + z] = index
              }
            }
          }
        }
      }
    }
    const states = [...indices.keys()].map(getBlockInfo)
    return {
      origin,
      size,
      palette: ['', ...states.map(state => state.name)],
      solid: [false, ...states.map(state => state.solid)],
      data: Buffer.from(data.buffer).toString('base64')
    }
  }

  const Block = require('prismarine-block')(bot.registry)
  const blockInfoCache = new Map()
  function getBlockInfo (state) {
    if (!blockInfoCache.has(state)) {
      const block = Block.fromStateId(state, 0)
      const properties = Object.entries(block.getProperties()).map(pair => pair.join('=')).join()
      const name = game.names.blocks[state] ?? game.getBlockName(state) + (properties && `[${properties}]`)
      // Carpets and snow layers do not count as solid.
      blockInfoCache.set(state, { name, solid: block.shapes.some(box => box[4] > 0.2) })
    }
    return blockInfoCache.get(state)
  }

  async function state ({ ticks = 0, radius = 16, since, around }) {
    await game.waitTicks(validateInteger('ticks', ticks, 0, 72000))
    const { position, velocity, yaw, pitch, onGround } = bot.entity
    return {
      tick: game.tick,
      paused: false,
      position: position.toArray(),
      velocity: velocity.toArray(),
      yaw: 180 - ((toDegrees(yaw) % 360) + 360) % 360,
      pitch: -toDegrees(pitch),
      onGround,
      health: Math.max(bot.health, 0),
      food: bot.food,
      gameMode: bot.game.gameMode,
      keys: [...game.keys],
      slot: bot.quickBarSlot ?? 0,
      slots: getSlots(),
      entities: getEntities(radius),
      lines: since === undefined ? undefined : getLinesAfter(since),
      voxels: around == null ? undefined : voxels({
        origin: position.floored().toArray().map((centre, axis) => centre - around[axis]),
        size: around.map(radius => 2 * radius + 1)
      })
    }
  }

  return {
    state,
    voxels,
    stats: () => ({ paused: false }),
    nearby: ({ radius = 32, kind }) => ({ entities: getEntities(radius, kind) }),
    chat_log: ({ since = 0 }) => ({ lines: getLinesAfter(since) }),
    block_at (request) {
      const block = game.getBlock(request)
      return {
        block: game.getBlockName(block.stateId).split('[')[0],
        air: isAir(block),
        replaceable: isReplaceable(block),
        solid: getBlockInfo(block.stateId).solid,
        hardness: block.hardness
      }
    },
    inventory () {
      const totals = new Map()
      for (const { item, count } of getSlots()) totals.set(item, (totals.get(item) ?? 0) + count)
      const itemTotals = [...totals].map(([item, count]) => ({ item, count }))
      return { inventory: { slots: getSlots(), totals: itemTotals, usedSlots: getSlots().length, totalSlots: 36 } }
    }
  }
}
