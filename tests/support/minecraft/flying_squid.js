// A flying-squid server with RPC access to its state. See flying_squid.py.
const { lines, config, report } = require('../../../playgym/devices/minecraft/sidecar/parent')
const squid = require('flying-squid')
const { Vec3 } = require('vec3')

// The built-in superflat, without the lighting that makes it take 50 ms a chunk.
squid.generations.flat = ({ registry }) => {
  const Chunk = require('prismarine-chunk')(registry)
  const layers = ['bedrock', 'dirt', 'dirt', 'dirt', 'grass_block'].map(name => registry.blocksByName[name].defaultState)
  return () => {
    const chunk = new Chunk()
    for (const cell of iterCells([0, 0, 0], [15, 4, 15])) chunk.setBlockStateId(cell, layers[cell.y])
    return chunk
  }
}

function * iterCells ([x0, y0, z0], [x1, y1, z1]) {
  for (let x = x0; x <= x1; x++) for (let y = y0; y <= y1; y++) for (let z = z0; z <= z1; z++) yield new Vec3(x, y, z)
}

config.then(async ({ terrain, seed, view, withFakes }) => {
  const serv = squid.createMCServer({
    ...require('flying-squid/config/default-settings.json'),
    host: '127.0.0.1',
    port: 0,
    version: '1.20.1',
    gameMode: 0,
    logging: false,
    noConsoleOutput: true,
    worldFolder: undefined,
    kickTimeout: 120000,
    generation: { name: terrain, options: { worldHeight: 80, seed } },
    'online-mode': false,
    'everybody-op': true,
    'view-distance': view,
    'max-entities': 1000
  })
  await serv.waitForReady(60000)
  const { overworld: world, registry } = serv
  const Item = require('prismarine-item')(registry)
  const chatMessages = []
  let dropped = 0
  const stripNamespace = name => name.replace('minecraft:', '')
  const findPlayer = name => serv.players.find(player => player.username === name)
  const createStack = (item, count) => new Item(typeof item === 'number' ? item : registry.itemsByName[stripNamespace(item)].id, count)
  const countItems = stacks => stacks.reduce((sum, { name, count }) => ({ ...sum, [`minecraft:${name}`]: (sum[`minecraft:${name}`] ?? 0) + count }), {})
  const fakeMethods = withFakes && require('./flying_squid_blocks')(serv, createStack, countItems)

  serv.handleCommand = () => {} // otherwise it reads stdin as its console
  world.unloadColumn = () => {} // without worldFolder, unloading would discard all changes
  serv.getSpawnPoint = async () => new Vec3(0.5, await methods.find_surface_y(0, 0), 0.5)
  serv.on('newEntity', entity => setImmediate(() => { dropped += entity.itemCount ?? 0 }))
  serv.on('newPlayer', player => {
    player.waitPlayerLogin = async () => {} // otherwise it resets the player's position later
    // flying-squid uses other versions' formats for these packets.
    player._client.prependListener('window_click', click => { click.item = player.inventory.slots[click.slot] })
    player._client.prependListener('client_command', command => { command.actionId = 0 })
    player._client.on('entity_action', ({ actionId }) => { player.crouching = actionId === 'start_sneaking' })
    player._sendRespawn = () => player._client.write('respawn', {
      dimension: 'minecraft:overworld', worldName: 'minecraft:overworld', hashedSeed: [0, 0], gamemode: 0, previousGamemode: 0, portalCooldown: 0
    })
    // flying-squid spawns players before it sends the player list, so clients ignore them.
    player.on('spawned', () => serv.players.forEach(viewer => {
      serv._sendPlayerList(viewer)
      for (const other of serv.players) if (other !== viewer) viewer.spawnEntity(other)
    }))
    player.on('chat', ({ message }) => chatMessages.push(message))
    player.on('command', ({ command }) => chatMessages.push(`/${command}`))
  })

  const methods = {
    ...fakeMethods,
    async get_block (x, y, z) { return `minecraft:${(await world.getBlock(new Vec3(x, y, z))).name}` },
    async get_facing (x, y, z) { return (await world.getBlock(new Vec3(x, y, z))).getProperties().facing },
    // Block names in a box with inclusive corners; z varies fastest, then y, then x.
    get_blocks: (low, high) => Promise.all([...iterCells(low, high)].map(cell => methods.get_block(...cell.toArray()))),
    // The y coordinate above the highest block.
    async find_surface_y (x, z) {
      let y = 128
      while (y > 0 && await world.getBlockStateId(new Vec3(x, y - 1, z)) === 0) y--
      return y
    },
    // `block` is a name or a block state id.
    async fill (low, high, block) {
      const state = typeof block === 'number' ? block : registry.blocksByName[stripNamespace(block)].defaultState
      for (const cell of iterCells(low, high)) {
        await world.setBlockStateId(cell, state)
        for (const player of serv.players) player._client.write('block_change', { location: cell, type: state })
      }
    },
    give (name, item, count, slot) {
      const { inventory } = findPlayer(name)
      for (; count > 0; count -= 64) inventory.updateSlot(slot ?? inventory.firstEmptyInventorySlot(), createStack(item, Math.min(count, 64)))
    },
    clear (name) {
      for (const item of findPlayer(name).inventory.items()) findPlayer(name).inventory.updateSlot(item.slot, null)
      for (const entity of Object.values(serv.entities)) if (entity.itemId) entity.destroy()
      dropped = 0
    },
    get_dropped_count: () => dropped,
    teleport: (name, x, y, z) => findPlayer(name).teleport(new Vec3(x, y, z)),
    list_players: () => serv.players.map(player => player.username),
    list_sneaking_players: () => serv.players.filter(player => player.crouching).map(player => player.username),
    get_player (name) {
      const { position, health, food, heldItemSlot, crouching, inventory } = findPlayer(name)
      return { position: position.toArray(), health, food, slot: heldItemSlot, sneaking: crouching, items: countItems(inventory.slots.filter(Boolean)) }
    },
    set_health: (name, health) => findPlayer(name).updateHealth(health),
    set_food: (name, food) => findPlayer(name).updateFood(food),
    // Reject this player's digging and placing, as spawn protection does.
    protect (name) {
      const player = findPlayer(name)
      player._client.removeAllListeners('block_place').removeAllListeners('block_dig')
      player._client.on('block_dig', async ({ location, sequence }) => {
        player._client.write('block_change', { location, type: await world.getBlockStateId(new Vec3(location.x, location.y, location.z)) })
        player._client.write('acknowledge_player_digging', { sequenceId: sequence })
      })
    },
    get_chat_messages: () => chatMessages,
    broadcast: text => serv.broadcast(text),
    kick: (name, reason) => findPlayer(name).kick(reason),
    ban_clients (reason) { serv.bannedIPs['127.0.0.1'] = reason && { reason } }
  }
  lines.on('line', async line => {
    const request = JSON.parse(line)
    report({ result: await methods[request.method](...request.args) ?? null })
  })
  report({ port: serv.listeningPort })
})
