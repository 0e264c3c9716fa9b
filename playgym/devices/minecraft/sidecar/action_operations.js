// The ops that move, dig, place, attack, eat and chat.
const { Vec3 } = require('vec3')
const { REACH, OpError, isEmpty, isReplaceable, parsePoint, qualifyName, validateInteger } = require('./game')

const MOVEMENT_KEYS = ['forward', 'back', 'left', 'right', 'jump', 'sneak', 'sprint']
const KEYS = [...MOVEMENT_KEYS, 'attack', 'use']
const FACES = [[0, -1, 0], [0, 1, 0], [0, 0, -1], [0, 0, 1], [-1, 0, 0], [1, 0, 0]].map(face => new Vec3(...face))
const [START, CANCEL, FINISH] = [0, 1, 2]
const KEY_TIMEOUT_TICKS = 4
const ACTION_TIMEOUT_TICKS = 10
const ENTITY_REACH = 3
const toRadians = degrees => degrees * Math.PI / 180

module.exports = (game, queries, items) => {
  const { bot } = game
  let keyDeadline = 0
  let nextUseTick = 0
  let sequence = 0
  let digging = null // { block, face, startMs, deadline, finish, outcome }
  let eating = null // { item, initialCount, deadline }

  const getName = block => game.getBlockName(block.stateId).split('[')[0]
  const getCentre = block => block.position.offset(0.5, 0.5, 0.5)
  const getFaceAlignment = (block, face) => game.eye.minus(getCentre(block)).dot(face)
  const sendDigStatus = status => bot._client.write('block_dig', { status, location: digging.block.position, face: digging.face, sequence: ++sequence })
  const isBeingDug = block => digging?.block.position.equals(block?.position ?? {})

  function stopDigging () {
    if (digging && !digging.finish && !digging.outcome) sendDigStatus(CANCEL)
    digging = null
  }

  // Not bot.dig, which reports a block as broken whether or not the server agrees.
  function extendDigging (block, timeoutTicks) {
    if (!isBeingDug(block) || digging.outcome) {
      stopDigging()
      const alignments = FACES.map(face => getFaceAlignment(block, face))
      digging = { block, face: alignments.indexOf(Math.max(...alignments)), startMs: performance.now() }
      sendDigStatus(START)
    }
    digging.deadline = game.tick + timeoutTicks
  }

  function updateDigging () {
    if (game.tick > digging.deadline) return stopDigging()
    if (digging.outcome) return
    if (digging.finish) {
      if (game.tick < digging.finish.tick + 40) return
      if (bot.game.gameMode === 'creative') assumeBroken()
      else digging.outcome = 'refused'
    } else if (performance.now() - digging.startMs >= bot.digTime(digging.block)) {
      sendDigStatus(FINISH)
      digging.finish = { sequence, tick: game.tick }
    } else if (game.tick % 5 === 0) {
      bot.swingArm()
    }
  }

  // On rejection the server resends the block. On success it may only acknowledge.
  const assumeBroken = () => digging.outcome || bot.world.setBlockStateId(digging.block.position, 0)
  bot._client.on('acknowledge_player_digging', ({ sequenceId }) => sequenceId === digging?.finish?.sequence && assumeBroken())
  bot.on('blockUpdate', (_, block) => {
    if (isBeingDug(block)) digging.outcome ??= isEmpty(block) ? 'broken' : digging.finish && 'refused'
  })

  function stopEating () {
    if (bot.usingHeldItem) bot.deactivateItem()
    eating = null
  }

  function getCrosshairTarget () {
    const { yaw, pitch } = bot.entity
    const view = new Vec3(-Math.sin(yaw) * Math.cos(pitch), Math.sin(pitch), -Math.cos(yaw) * Math.cos(pitch))
    const entity = bot.entityAtCursor(ENTITY_REACH)
    return entity && canAttack(entity) ? { entity } : { block: bot.world.raycast(game.eye, view, REACH) }
  }

  // The server kicks a player who attacks one of these.
  const canAttack = entity => entity !== bot.entity && !/^(item|experience_orb|(spectral_)?arrow|trident)$/.test(entity.name)

  function clickBlock (block, face, delta) {
    const location = block.position
    const [cursorX, cursorY, cursorZ] = delta.toArray()
    bot._client.write('block_place', { hand: 0, location, direction: face, cursorX, cursorY, cursorZ, insideBlock: false, sequence: 0 })
    bot.swingArm()
  }

  function handleUseKey () {
    nextUseTick = game.tick + 4
    const { entity, block } = getCrosshairTarget()
    if (entity) return bot.useOn(entity)
    if (block) clickBlock(block, block.face, block.intersect.minus(block.position))
    if (bot.heldItem && !bot.usingHeldItem && !bot.registry.blocksByName[bot.heldItem.name]) bot.activateItem()
  }

  function setKeys (keys) {
    const previousKeys = game.keys
    game.keys = new Set(keys)
    for (const key of MOVEMENT_KEYS) bot.setControlState(key, game.keys.has(key))
    if (previousKeys.has('use') && !game.keys.has('use')) stopEating()
    if (previousKeys.has('attack') && !game.keys.has('attack')) stopDigging()
    if (game.keys.has('use') && !previousKeys.has('use')) handleUseKey()
    const entity = game.keys.has('attack') && !previousKeys.has('attack') && getCrosshairTarget().entity
    if (entity) bot.attack(entity)
  }

  game.on('tick', () => {
    if (game.keys.size && game.tick >= keyDeadline) setKeys([])
    if (game.keys.has('use') && game.tick >= nextUseTick) handleUseKey()
    const block = game.keys.has('attack') && getCrosshairTarget().block
    if (block) extendDigging(block, 1)
    if (digging) updateDigging()
    if (eating && game.tick > eating.deadline) stopEating()
  })

  function step (request) {
    const { keys = [], yaw, pitch, slot, ticks = 1 } = request
    if (!Array.isArray(keys) || !keys.every(key => KEYS.includes(key)) || ![yaw ?? 0, pitch ?? 0].every(Number.isFinite)) {
      throw new OpError('bad-request', `yaw and pitch must be numbers and keys among ${KEYS.join(', ')}, got ${JSON.stringify({ yaw, pitch, keys })}.`)
    }
    keyDeadline = game.tick + validateInteger('ticks', ticks, 0, 72000) + KEY_TIMEOUT_TICKS
    if (slot !== undefined) items.select_slot({ slot })
    setRotation(yaw === undefined ? bot.entity.yaw : toRadians(180 - yaw), pitch === undefined ? bot.entity.pitch : -toRadians(Math.max(-90, Math.min(90, pitch))))
    setKeys(keys)
    return queries.state({ ...request, ticks })
  }

  function setRotation (yaw, pitch) {
    bot.look(yaw, pitch, true)
    Object.assign(bot.entity, { yaw, pitch }) // look() quantizes to mouse steps
  }

  function dig (request) {
    const block = game.getReachableBlock(request)
    const currentDig = isBeingDug(block) ? digging : null
    if (currentDig?.outcome === 'broken') {
      digging = null
      return { broken: true, block: getName(currentDig.block) }
    }
    if (isEmpty(block)) throw new OpError('nothing-there', `There is nothing to dig at ${block.position}.`)
    if (!block.diggable || currentDig?.outcome) {
      stopDigging()
      throw new OpError('unbreakable', `${getName(block)} at ${block.position} cannot be broken here.`)
    }
    bot.lookAt(getCentre(block), true)
    extendDigging(block, ACTION_TIMEOUT_TICKS)
    return { broken: false, block: getName(block) }
  }

  async function place (request) {
    const cell = game.getReachableBlock(request)
    const offset = bot.entity.position.minus(getCentre(cell))
    if (!bot.heldItem) throw new OpError('no-item', 'The hand is empty. Select a block first.')
    if (!isReplaceable(cell)) throw new OpError('occupied', `${cell.position} holds ${getName(cell)}.`)
    if (Math.abs(offset.x) < 0.8 && Math.abs(offset.z) < 0.8 && offset.y < 0.5 && offset.y > -2.3) {
      throw new OpError('player-occupied', `The player stands in ${cell.position}.`)
    }
    // The top of the block below comes first: it gives slabs and stairs their usual half.
    const face = [1, 2, 3, 4, 5, 0].find(index => {
      const support = bot.blockAt(cell.position.minus(FACES[index]))
      return support && !isReplaceable(support)
    })
    if (face === undefined) throw new OpError('no-support', `${cell.position} has no adjacent block to place against.`)
    const support = bot.blockAt(cell.position.minus(FACES[face]))
    const cursor = FACES[face].scaled(0.5).offset(0.5, face > 1 ? 0.4 : 0.5, 0.5)
    await bot.lookAt(support.position.plus(cursor), true)
    await game.waitTicks(1) // the server orients a placed block by the last rotation that it received
    bot.setControlState('sneak', true) // otherwise a chest would open
    clickBlock(support, face, cursor)
    const placed = await game.waitUntil(() => bot.blockAt(cell.position)?.name !== cell.name, 40)
    bot.setControlState('sneak', game.keys.has('sneak'))
    return { placed, block: getName(game.getBlock(request)) }
  }

  const createEntityOp = action => async ({ id }) => {
    const entity = bot.entities[id]
    if (!entity?.position || !canAttack(entity)) throw new OpError('no-entity', `There is no attackable entity ${id}.`)
    if (entity.position.distanceTo(bot.entity.position) > ENTITY_REACH + 1) throw new OpError('too-far', `Entity ${id} is out of reach.`)
    await bot.lookAt(entity.position.offset(0, (entity.height ?? 1) / 2, 0), true)
    action(entity)
  }

  async function eat ({ item }) {
    const countRemaining = () => queries.inventory().inventory.totals.find(total => total.item === qualifyName(item))?.count ?? 0
    if (eating?.item !== item) {
      stopEating()
      await items.select_item({ item })
      if (!bot.registry.foodsByName[bot.heldItem.name]) throw new OpError('not-food', `${item} is not food.`)
      if (bot.food >= 20) throw new OpError('not-hungry', 'The player is not hungry.')
      eating = { item, initialCount: countRemaining() }
      bot.activateItem()
    }
    eating.deadline = game.tick + ACTION_TIMEOUT_TICKS
    const eaten = countRemaining() < eating.initialCount
    if (eaten) stopEating()
    return { eaten }
  }

  async function respawn () {
    bot.respawn()
    if (!await game.waitUntil(() => bot.health > 0, 100)) throw new OpError('no-answer', 'The server did not respawn the player.')
  }

  return {
    step,
    dig,
    place,
    eat,
    respawn,
    attack: createEntityOp(entity => bot.attack(entity)),
    use: createEntityOp(entity => bot.useOn(entity)),
    look: request => bot.lookAt(parsePoint(request), true),
    chat: ({ message }) => bot.chat(message),
    release () {
      setKeys([])
      stopDigging()
      stopEating()
    }
  }
}
